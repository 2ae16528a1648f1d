"""The three files of a C export."""

from pathlib import Path

from rl_service.exports.c.header import write_header
from rl_service.exports.c.source import write_source
from rl_service.exports.c.vectors import write_test
from rl_service.policies.trained import TrainedPolicy


def write_folder(policy: TrainedPolicy, folder: Path) -> None:
    source, stack_bytes = write_source(policy.actor)
    folder.mkdir()
    for name, content in (
        ("policy.c", source),
        ("policy.h", write_header(policy, stack_bytes)),
        ("policy_test.c", write_test(policy.actor)),
    ):
        (folder / name).write_text(content, encoding="utf-8")
