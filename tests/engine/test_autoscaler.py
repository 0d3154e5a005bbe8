from tunekit.engine.ray.autoscaler import _LogTail
from tunekit.engine.ray.compat import failed_launches

REFUSAL = "INFO -- Failed to launch 2 nodes of type gpu: Node Launch Exception (Code): Why.\n"


def test_each_new_refusal_in_the_log_is_read_once_and_whole(tmp_path):
    (file := tmp_path / "monitor.log").write_text(REFUSAL)
    log = _LogTail(file)
    file.write_text(REFUSAL + REFUSAL[:-9])
    assert log.read() == ""
    file.write_text(2 * REFUSAL)
    assert failed_launches(log.read()) == [(2, "gpu", "(Code): Why.")]
    assert log.read() == ""
    file.unlink()  # As when the log is rotated.
    assert log.read() == ""
    file.write_text(REFUSAL)
    assert log.read() == REFUSAL
