"""A helper that writes modified copies of zip archives."""

import zipfile


def rewrite_archive(source, target, edit=lambda name, content: content, compression=zipfile.ZIP_STORED):
    """Copy a zip file, passing each record through `edit`, which returns None to drop it."""
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w", compression) as new:
        for name in old.namelist():
            if (content := edit(name, old.read(name))) is not None:
                new.writestr(name, content)
    return target
