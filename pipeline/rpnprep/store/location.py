"""An output's place, on a local disk or in an object store, where files appear whole or not at all."""

import errno
import os
import pickle
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import pyarrow as pa
from pyarrow import fs

from rpnprep.errors import OutputError, UsageError

# Readers of Parquet skip names that start with an underscore.
PRIVATE = "_rpnprep"
UNFINISHED = f"{PRIVATE}/unfinished"


class Location:
    """File names are relative to the output, with `/`."""

    def __init__(self, place: str | os.PathLike[str]) -> None:
        place = os.fspath(place)
        self.label = re.sub(r"(?<=://)[^?]*@|\?.*", "", place) if "://" in place else place  # no secrets
        if "://" in place:
            try:
                filesystem, root = fs.FileSystem.from_uri(place)
            except (pa.ArrowException, OSError) as error:
                raise UsageError(f"{self.label}: {str(error).replace(place, self.label)}") from None
        else:
            filesystem = fs.LocalFileSystem()
            root = os.path.abspath(os.path.expanduser(place))
        self.root = root.rstrip("/")
        self.is_local = isinstance(filesystem, fs.LocalFileSystem)
        self._filesystems = {os.getpid(): filesystem}

    @property
    def filesystem(self) -> fs.FileSystem:
        """This process's own: a forked one that shared its parent's connections would get its answers.

        The parent's is kept, since closing it would end those connections for the parent too.
        """
        if (process := os.getpid()) not in self._filesystems:
            self._filesystems[process] = pickle.loads(pickle.dumps(next(iter(self._filesystems.values()))))
        return self._filesystems[process]

    def path(self, name: str) -> str:
        return f"{self.root}/{name}"

    def is_folder(self) -> bool:
        """Whether the place is a folder, or could become one."""
        with self.explained("reach", ""):
            return self.filesystem.get_file_info(self.root).type != fs.FileType.File

    def sizes(self, folder: str = "") -> dict[str, int]:
        """What is directly in `folder`, by name within the output. Folders have size 0."""
        with self.explained("list", folder):
            found = self.filesystem.get_file_info(fs.FileSelector(self.path(folder), allow_not_found=True))
        return {f"{folder}/{info.base_name}".lstrip("/"): info.size or 0 for info in found}

    def open(self, name: str) -> pa.NativeFile:
        """Raises FileNotFoundError."""
        with self.explained("open", name, but=FileNotFoundError):
            return self.filesystem.open_input_file(self.path(name))

    def read(self, name: str) -> bytes | None:
        """None if there is no such file."""
        with suppress(FileNotFoundError), self.open(name) as file, self.explained("read", name):
            return file.read()
        return None

    def pieces(self, name: str) -> Iterator[bytes]:
        """A file's content, a few megabytes at a time; nothing if there is no such file."""
        with suppress(FileNotFoundError), self.open(name) as file, self.explained("read", name):
            while piece := file.read(2 << 20):
                yield piece

    def write(self, name: str, content: bytes | pa.Buffer) -> None:
        self.publish(self.stage(name, content), name)

    def stage(self, name: str, content: bytes | pa.Buffer) -> str:
        """Write what is to become `name` where no reader looks, and say where that is."""
        staged = f"{UNFINISHED}/{uuid.uuid4().hex}"
        with self.explained("write", name):
            try:
                self._put(staged, content)
            except BaseException:
                with suppress(OSError):
                    self.filesystem.delete_file(self.path(staged))
                raise
        return staged

    def publish(self, staged: str, name: str) -> None:
        with self.explained("write", name):
            if self.is_local:
                self.make_folder(os.path.dirname(name))
                os.replace(self.path(staged), self.path(name))
            else:  # the store copies it
                self.filesystem.move(self.path(staged), self.path(name))

    def overwrite(self, name: str, content: bytes) -> None:
        """For a file that is only compared: in one request to an object store, which may leave it empty."""
        if self.is_local:
            return self.write(name, content)
        with self.explained("write", name):
            return self._put(name, content)

    def remove(self, name: str) -> None:
        with self.explained("remove", name), suppress(FileNotFoundError):
            self.filesystem.delete_file(self.path(name))

    def remove_if_empty(self, folder: str) -> None:
        if self.is_local:
            with suppress(OSError):
                os.rmdir(self.path(folder))

    def remove_folder(self, folder: str) -> None:
        """With all that it holds."""
        with self.explained("remove", folder), suppress(FileNotFoundError):
            if self.filesystem.get_file_info(self.path(folder)).type == fs.FileType.Directory:
                self.filesystem.delete_dir(self.path(folder))

    def make_folder(self, folder: str) -> None:
        with self.explained("create", folder):
            os.makedirs(self.path(folder), exist_ok=True)

    def _put(self, name: str, content: bytes | pa.Buffer) -> None:
        if self.is_local:
            self.make_folder(os.path.dirname(name))
            with open(self.path(name), "wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        else:
            with self.filesystem.open_output_stream(self.path(name)) as stream:
                stream.write(content)

    @contextmanager
    def explained(self, verb: str, name: str, but: type[OSError] | tuple[()] = ()) -> Iterator[None]:
        try:
            yield
        except but:
            raise
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno else str(error)
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                cause = "the disk is full. Finished shards are kept: free some space and run again"
            raise OutputError(f"cannot {verb} {self.label}/{name}: {cause}") from None
