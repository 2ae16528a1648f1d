"""What a disk would hold if the power went at each write: for certain, only what was synced."""

import contextlib
import os
import random
import stat
from unittest import mock

_WRITES = ("pwrite", "fsync", "replace", "rename", "unlink", "mkdir", "rmdir")


class Disk:
    """Watches one folder. An image of it is a dict by name, of bytes and of such dicts."""

    def __init__(self, root):
        self._root, self._chance = root, random.Random(0)
        self._synced = {}  # by inode: a file's bytes, or a folder's inodes by name
        self._open = {}  # by inode: a descriptor, which also keeps its number from being reused

    @contextlib.contextmanager
    def watched(self, before_write):
        def watching(name, original):
            def call(*args, **kwargs):
                before_write()
                if name != "fsync":
                    return original(*args, **kwargs)
                self._now(self._inode(self._root), whole=True)
                if (inode := os.fstat(args[0]).st_ino) in self._open:
                    self._synced[inode] = self._now(inode)

            return call

        with contextlib.ExitStack() as patches:
            for name in _WRITES:
                patches.enter_context(
                    mock.patch.object(os, name, watching(name, getattr(os, name)))
                )
            yield
        for descriptor in self._open.values():
            os.close(descriptor)

    def image(self, tears):
        """All that was not synced is lost or, with `tears`, each piece of it may be."""
        return self._image(self._inode(self._root), tears)

    def _image(self, inode, tears):
        now = self._now(inode)
        synced = self._synced.get(inode, type(now)())
        if isinstance(now, dict):
            names = self._chance.choice([synced, now]) if tears else synced
            return {name: self._image(each, tears) for name, each in sorted(names.items())}
        if not tears or now == synced:
            return synced
        length = self._chance.choice(
            [len(now), self._chance.randint(len(synced), max(len(now), len(synced)))]
        )
        versions = [each.ljust(length, b"\0")[:length] for each in (synced, now, now, now)]
        return b"".join(self._chance.choice(versions)[n : n + 512] for n in range(0, length, 512))

    def _inode(self, path, folder=None):
        descriptor = os.open(path, os.O_RDONLY, dir_fd=folder)
        inode = os.fstat(descriptor).st_ino
        if self._open.setdefault(inode, descriptor) != descriptor:
            os.close(descriptor)
        return inode

    def _now(self, inode, whole=False):
        descriptor = self._open[inode]
        status = os.fstat(descriptor)
        if not stat.S_ISDIR(status.st_mode):
            return os.pread(descriptor, status.st_size, 0)
        names = {name: self._inode(name, descriptor) for name in os.listdir(descriptor)}
        for each in names.values() if whole else ():
            self._now(each, whole)
        return names


def write_image(image, folder):
    folder.mkdir()
    for name, content in image.items():
        if isinstance(content, dict):
            write_image(content, folder / name)
        else:
            (folder / name).write_bytes(content)
