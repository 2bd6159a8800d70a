import pickle

import pytest

from bridge import Symbol
from tests.support import run_python


def test_symbol_compares_hashes_and_sorts_by_name():
    add = Symbol("aten::add")
    assert {add, Symbol.aten("add"), Symbol.from_id(add.id), Symbol(add)} == {add}
    assert add != "aten::add"
    assert sorted([Symbol("prim::If"), Symbol("aten::z"), add])[0] == add
    match add:
        case Symbol("aten", name):
            pass
    assert (name, repr(add)) == ("add", "Symbol('aten::add')")


def test_symbol_unpickles_by_name_in_another_process():
    Symbol("test::takes_an_id")
    symbol = Symbol("test::pickled")
    source = "import pickle, sys; s = pickle.loads(bytes.fromhex(sys.argv[1])); print(s, s.id)"
    name, other_id = run_python(source, pickle.dumps(symbol).hex()).split()
    assert name == "test::pickled"
    assert int(other_id) != symbol.id


def test_name_is_valid_after_symbol_table_growth():
    early = Symbol.from_id(Symbol("t::a").id)
    for number in range(3000):
        Symbol.user(str(number))
    assert str(early) == "t::a"


def test_errors_include_hints():
    with pytest.raises(ValueError, match=r"invalid qualified_name 'add'.*such as 'aten::add'"):
        Symbol("add")
    with pytest.raises(IndexError, match="construct the Symbol from its name"):
        Symbol.from_id(10**9)
    with pytest.raises(TypeError, match="got int 3"):
        Symbol(3)
