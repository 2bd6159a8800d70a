import json
import pickle

import bridge
from tests.core.samples import SAMPLER
from tests.support import run_child

POOL = """
import json, multiprocessing, sys, bridge
from bridge.runtime import jvm

def call_tick(model):
    return model.tick(), jvm.get_active_settings().threads

if __name__ == "__main__":
    model = bridge.load(sys.argv[1])
    model.tick()
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        print(json.dumps([pool.map(call_tick, [model] * 3, chunksize=1), model.calls]))
"""


def test_spawn_pool_task_has_independent_copy_and_one_thread(tmp_path):
    (tmp_path / "pool.py").write_text(POOL)
    completed = run_child(
        tmp_path / "pool.py", SAMPLER, env={"OMP_NUM_THREADS": None, "TORCHBRIDGE_THREADS": None}
    )
    assert json.loads(completed.stdout or "null") == [[[2, 1]] * 3, 1], completed.stderr


def test_unpickled_isolated_module_gets_new_worker():
    model = bridge.load(SAMPLER, isolated=bridge.Worker(timeout=200))
    pickled = pickle.dumps(model)
    model.worker.close()
    unpickled = pickle.loads(pickled)
    assert (unpickled.tick(), unpickled.worker.timeout) == (1, 200)
