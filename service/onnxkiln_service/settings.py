"""What an operator can configure. Each field is also an ONNXKILN_* environment variable."""

from __future__ import annotations

import ipaddress
import os
from pathlib import Path
from typing import Annotated, Any, Literal, cast

import platformdirs
from pydantic import BeforeValidator, ByteSize, Field, SecretStr, ValidationInfo, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from onnxkiln.basics.limits import Limits
from onnxkiln_service import machine

MIB, GIB = 1 << 20, 1 << 30


class StartupError(Exception):
    """The service refuses to start. The message says why, and what to change."""


def _split_commas(value: Any) -> Any:
    if isinstance(value, str):
        return [word.strip() for word in value.split(",") if word.strip()]
    return value


_Secrets = Annotated[tuple[SecretStr, ...], NoDecode, BeforeValidator(_split_commas)]


def _default_workers() -> int:
    """No more than leave each compile and each check about 2 GiB."""
    return max(1, min(len(os.sched_getaffinity(0)), 4, machine.memory_bytes() // (4 * GIB)))


def _default_memory(workers: int) -> ByteSize:
    """All compiles and checks at once leave a tenth of the memory to the server itself."""
    at_once = 2 * max(workers, 1)
    return ByteSize(min(16 * GIB, machine.memory_bytes() * 9 // 10 // at_once))


def _size(default: int, description: str) -> Any:
    return Field(ByteSize(default), description=description)


class Settings(BaseSettings, Limits):
    """Sizes are bytes, or text such as `512MiB`. Lists are separated by commas."""

    model_config = SettingsConfigDict(
        env_prefix="ONNXKILN_", env_ignore_empty=True, frozen=True, hide_input_in_errors=True
    )

    host: str = Field("127.0.0.1", description="The address to listen on.")
    port: int = Field(8000, ge=0, le=65535, description="The port to listen on; 0 picks one.")
    data_dir: Path = Field(
        default_factory=lambda: platformdirs.user_state_path("onnxkiln"),
        description="This process's own folder, for temporary files and by default all stored "
        "data. The default is `~/.local/state/onnxkiln`.",
    )
    workers: int = Field(
        default_factory=_default_workers,
        ge=0,
        description="Compiles that a process runs at once, beside as many checks. "
        "The default is one for each CPU and 4 GiB of memory, up to 4.",
    )
    worker_port: int | None = Field(
        None, ge=0, le=65535, description="Where a lone worker answers health checks and /metrics."
    )
    keep_alive_seconds: int = Field(
        75, ge=1, description="How long an idle connection stays open. Keep it above a proxy's."
    )
    log_format: Literal["auto", "json", "text"] = Field(
        "auto", description="`text`, `json`, or `auto` for text only on a terminal."
    )

    tokens: _Secrets = Field(
        (), description="The API tokens, each `NAME:SECRET` or a secret alone."
    )
    tokens_file: Path | None = Field(
        None, description="A file of more tokens, one on each line, with `#` for comments."
    )
    retired_tokens: _Secrets = Field(
        (),
        description="`NAME:SECRET` gives a withdrawn secret's jobs to that name. "
        "`NAME:` takes those made without a token.",
    )
    metrics_token: SecretStr | None = Field(None, description="A token for /metrics alone.")
    allow_anonymous: bool = Field(
        False, description="Serve without tokens beyond loopback. All clients then share jobs."
    )
    allow_unconfined: bool = Field(
        False, description="Compile for other machines on a kernel without Landlock or seccomp."
    )
    allowed_hosts: Annotated[tuple[str, ...], NoDecode, BeforeValidator(_split_commas)] = Field(
        (), description="The host names that clients use to reach this server."
    )

    database_url: SecretStr | None = Field(
        None, description="A postgresql:// URL. The default is SQLite, in the data folder."
    )
    storage_url: str | None = Field(
        None, description="s3://BUCKET/PREFIX or file:///FOLDER. The default is the data folder."
    )
    s3_endpoint: str | None = Field(None, description="The URL of an S3 server other than AWS.")
    s3_region: str | None = Field(None, description="The bucket's region.")
    s3_access_key_id: str | None = Field(
        None, description="The ID of the bucket's key. The default is AWS's usual credentials."
    )
    s3_secret_access_key: SecretStr | None = Field(None, description="That key's secret.")

    max_upload_bytes: ByteSize = _size(
        8 * GIB, "The size of one request, with the stored files that it names."
    )
    max_upload_parts: int = Field(10_000, ge=1, description="The files and fields in one request.")
    max_upload_pause_seconds: float = Field(60, gt=0, description="How long an upload may stall.")
    max_download_pause_seconds: float = Field(
        60, gt=0, description="How long a client may leave a reply unread."
    )
    max_connections: int = Field(
        2000,
        ge=1,
        description="The requests under way, of which three quarters may be waiting for a job.",
    )
    max_compile_seconds: float = Field(900, gt=0, description="The time that one compile takes.")
    max_memory_bytes: ByteSize = Field(
        default_factory=lambda: cast(ByteSize, None),  # which `_share_memory` replaces
        description="The memory of one compile or check, apart from mapped files. "
        "The default divides 90% of the machine's or cgroup's among them, up to 16 GiB each.",
    )
    max_output_bytes: ByteSize = _size(16 * GIB, "The size of any file that a compile writes.")
    max_queued_jobs: int = Field(
        1000, ge=1, description="The compiles that wait for a worker, and likewise the checks."
    )
    min_free_bytes: ByteSize = _size(256 * MIB, "The disk space that uploads must leave free.")

    retention_seconds: float = Field(
        7 * 24 * 3600, gt=0, description="How long a finished job is kept."
    )
    retention_bytes: ByteSize = _size(20 * GIB, "Past this much, the oldest finished jobs go.")
    retention_grace_seconds: float = Field(
        600, ge=0, description="How long a finished job is kept even past retention_bytes."
    )
    heartbeat_seconds: float = Field(
        3, gt=0, description="A process that misses five heartbeats loses its jobs to another."
    )
    shutdown_seconds: int = Field(
        5, ge=0, description="How long SIGTERM lets running compiles go on."
    )

    @field_validator("max_memory_bytes", mode="before")
    @classmethod
    def _share_memory(cls, given: Any, others: ValidationInfo) -> Any:
        """A default factory that took `workers` would add an error to that of any other field."""
        return _default_memory(others.data.get("workers", 1)) if given is None else given

    @property
    def has_tokens(self) -> bool:
        return bool(self.tokens or self.tokens_file)

    @property
    def needs_confinement(self) -> bool:
        """Whether it is set up for models from other machines, directly or through a proxy."""
        is_exposed = not self.on_loopback or self.has_tokens or self.allowed_hosts
        return bool(is_exposed or self.database_url) and not self.allow_unconfined

    @property
    def on_loopback(self) -> bool:
        return is_loopback(self.host)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
