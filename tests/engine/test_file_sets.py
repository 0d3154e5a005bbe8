from pathlib import Path

from tunekit.engine.sync.file_sets import FileSet, is_visible_here, relocated


def test_a_file_set_leaves_out_environments_searches_and_loops(tmp_path):
    wanted = ["a.py", "lib/b.yaml", "runs/x/winner/model.json"]
    others = [".git/c.py", "env/pyvenv.cfg", "env/d.py", "runs/x/ledger/e.json", "runs/x/spec.yaml"]
    for name in [*wanted, *others, "data/f.json", "photo.jpg"]:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()
    Path("lib/up").symlink_to(tmp_path)
    code = FileSet((tmp_path,), only_code=True, without=tmp_path / "data").manifest()
    assert code.keys() == {str(tmp_path / name) for name in wanted}
    assert len(FileSet((tmp_path,)).manifest()) == len(wanted) + 2
    assert is_visible_here(code)
    Path("a.py").write_text("changed")
    assert not is_visible_here(code)


def test_paths_move_with_their_nearest_root():
    moves = {Path("/a"): Path("/new/a"), Path("/a/data"): Path("/a/data")}
    given = {"/a/p.py:Net": ["/a/data/x", "/ab", (Path("/a"), 3)], "text": "a/b"}
    assert relocated(given, moves) == {
        "/new/a/p.py:Net": ["/a/data/x", "/ab", (Path("/new/a"), 3)],
        "text": "a/b",
    }
