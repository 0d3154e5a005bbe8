"""The adapter for a program in any language, which gets arguments and prints its metrics."""

import os
import re
import signal
import socket
import sys
from pathlib import Path

from tunekit.adapters import channel
from tunekit.adapters.printed_metrics import MetricReader, names_in, without_escapes
from tunekit.adapters.program import Program
from tunekit.adapters.recording import NeverScored, TrialError
from tunekit.adapters.reporting import ReportingAdapter
from tunekit.spec.command import fill_in, split_variables
from tunekit.spec.document import spelling_hint
from tunekit.tasks.packages import packages_folder

_QUOTED_LINES, _MAX_QUOTED_LENGTH = 3, 400
_EXCEPTION = re.compile(r"[\w.]+(: |$)")
_MAX_NAMED_METRICS = 20


class CommandAdapter(ReportingAdapter):
    """Runs the spec's command, and takes each line that has the metric for a report.

    Once a callback in the program has spoken, only its reports count.
    """

    def call(self) -> None:
        session, context = self.session, self.session.context
        reader = MetricReader(session.goal, context.epochs, context.settings["pattern"])
        has_callback = False
        with channel.listening() as listener, self._start(listener.getsockname()) as program:
            for text in program.output(listener):
                if text is None:
                    has_callback = program.is_ending = True
                    channel.answer_request(listener, context)
                elif not has_callback:
                    for metrics in reader.read(text):
                        self.report(metrics)
        output = program.tail.decode(errors="replace")
        if program.status:
            raise TrialError(_describe_exit(program.status, output))
        for metrics in () if has_callback else reader.finish():
            self.report(metrics)
        if not (self.epoch or has_callback):
            raise NeverScored(_describe_silence(reader.missing(), output))

    def _start(self, channel_path: str) -> Program:
        context = self.session.context
        known = {key: getattr(context, key) for key in ("epochs", "seed", "folder", "data")}
        try:
            words = fill_in(context.settings["words"], self.session.job.params, known)
        except ValueError as error:
            raise TrialError(str(error)) from None
        assigned, words = split_variables(words)
        variables = {**os.environ, **self._variables(), channel.VARIABLE: channel_path, **assigned}
        try:
            return Program(words, variables)
        except OSError as error:
            hint = f"; did you mean 'python {words[0]}'?" if words[0].endswith(".py") else ""
            raise NeverScored(f"{words[0]} cannot be run: {error.strerror}{hint}") from None

    def _variables(self) -> dict[str, str]:
        """Return the variables that isolate the program, and make it print without delay."""
        context = self.session.context
        variables = {"PYTHONUNBUFFERED": "1", "TERM": "dumb", "PATH": program_path()}
        with socket.create_server(("127.0.0.1", 0)) as probe:  # Or each torchrun takes 29500.
            port = str(probe.getsockname()[1])
        variables |= {"MASTER_PORT": port, "PET_MASTER_PORT": port}
        if context.device_type == "cpu":
            variables["CUDA_VISIBLE_DEVICES"] = ""
        if packages := packages_folder(context.settings["pip"], context.cache):
            folders = filter(None, [packages, os.environ.get("PYTHONPATH")])
            variables["PYTHONPATH"] = os.pathsep.join(folders)
        return variables


def program_path() -> str:
    """Return a PATH on which `python` is tunekit's own, unless another environment is active."""
    folders = [os.environ.get("PATH", os.defpath), str(Path(sys.executable).parent)]
    is_active = "VIRTUAL_ENV" in os.environ or os.environ.get("CONDA_DEFAULT_ENV", "base") != "base"
    return os.pathsep.join(folders if is_active else reversed(folders))


def _describe_exit(status: int, output: str) -> str:
    """Say how the program ended. Lines are quoted whole, so that redaction finds any secret."""
    ended = f"exited with status {status}" if status > 0 else "was killed"
    if status == -signal.SIGKILL:
        ended += ", perhaps for lack of memory"
    elif status < 0:
        ended += f" ({signal.strsignal(-status)})"
    lines = [line.strip() for line in without_escapes(output).splitlines() if line.strip()]
    is_a_traceback = any(line.startswith("Traceback (most") for line in lines)
    last = lines[-1:] if is_a_traceback and _EXCEPTION.match(lines[-1]) else lines[-_QUOTED_LINES:]
    while len(last) > 1 and len(" | ".join(last)) > _MAX_QUOTED_LENGTH:
        del last[0]
    return f"the command {ended}: {' | '.join(last) or 'it printed nothing'}"


def _describe_silence(metric: str, output: str) -> str:
    names = names_in(output)
    found = f"; it printed {', '.join(names[-_MAX_NAMED_METRICS:])}" if names else ""
    example = re.sub(r"[\W_]", ".", metric) + r" (\S+)"
    hint = spelling_hint(metric, names) or f". For another form, give search.pattern: '{example}'"
    return f"the command never printed '{metric}: NUMBER' or '{metric}=NUMBER'{found}{hint}"
