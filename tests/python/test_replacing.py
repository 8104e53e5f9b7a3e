"""A local file that can be written to, but not renamed onto, is left whole, with the reason and the remedy."""

import pytest

AS_ROOT = ["unshare", "--map-root-user", "--mount"]
BIND = "mount --bind elsewhere folder/file"
SETUPS = {
    "mounted": (AS_ROOT, BIND, "it is mounted by itself"),
    "read-only mount": (AS_ROOT, f"mount --bind -o ro folder folder && {BIND}", "its directory is read-only"),
    "read-only folder": (["unshare", "--map-user=1000"], "chmod a-w folder", "its directory is read-only"),
}


@pytest.mark.parametrize("setup", SETUPS)
def test_a_file_that_cannot_be_renamed_onto_says_why_and_what_to_use(opdock, tmp_path, setup):
    namespace, prepare, cause = SETUPS[setup]
    (tmp_path / "folder").mkdir()
    for name, text in {"folder/file": "old", "elsewhere": "old", "source": "new"}.items():
        (tmp_path / name).write_text(text)
    show = "cat folder/file"
    steps = [prepare, '! "$0" fs cp source folder/file', show, '"$0" fs cat source > folder/file', show, "ls -A folder"]
    script = " && ".join(steps)
    result = opdock(under=[*namespace, "sh", "-c", script], cwd=tmp_path)
    (tmp_path / "folder").chmod(0o700)
    assert result.stdout == "oldnewfile\n"
    assert cause in result.stderr
    assert "opdock fs cat SOURCE > FILE" in result.stderr
