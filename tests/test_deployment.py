"""What differs between machines: cores, BLAS, scratch, OpenSSL and the installed libraries."""

import ast
import io
import os
import re
import shutil
import ssl
import subprocess
import sys
import tempfile
import threading
import tomllib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS)
from threadpoolctl import LibController, ThreadpoolController, threadpool_info, threadpool_limits

from dprox import InputError
from dprox.cores import _count_cores
from dprox.data import scratch
from dprox.engine.execution import blas
from dprox.extras import EXTRAS, import_extra

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


@pytest.mark.parametrize(
    ("affinity", "quota", "cores"), [(64, "max", 64), (8, "max", 8), (8, "250000", 3)]
)
def test_cores_follow_affinity_and_the_quota_of_a_container(affinity, quota, cores):
    with (
        patch("os.cpu_count", lambda: 64),
        patch("os.sched_getaffinity", lambda _: range(affinity), create=True),
        patch("os.path.exists", lambda path: path == "/sys/fs/cgroup/cpu.max"),
        patch("builtins.open", lambda *_, **__: io.StringIO(f"{quota} 100000")),
    ):
        counted = _count_cores.__wrapped__(0)
    assert counted == cores


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def overlap(limit, observe):
    """What two threads see during their fits, and after both. The first to start ends first."""
    fits = [limit.single_threaded(), limit.single_threaded()]
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        pairs = list(zip((first, second), fits, strict=True))
        for thread, fit in pairs:
            thread.submit(fit.__enter__).result()
        during = []
        for thread, fit in pairs:
            during.append(thread.submit(observe).result())
            thread.submit(fit.__exit__, None, None, None).result()
        return during, [thread.submit(observe).result() for thread, _ in pairs]


@pytest.mark.skipif(blas_threads() <= {1}, reason="BLAS has one thread anyway")
def test_overlapping_fits_leave_blas_as_they_found_it():
    before = blas_threads()
    assert overlap(blas._BlasLimit(), blas_threads) == ([{1}, {1}], [before, before])


@pytest.mark.skipif(blas_threads() <= {1}, reason="BLAS has one thread anyway")
def test_a_fit_can_give_blas_its_threads_for_a_while():
    limit, before, seen = blas._BlasLimit(), blas_threads(), []
    with limit.single_threaded():
        with limit.threaded():
            seen.append(blas_threads())
            with limit.single_threaded():
                seen.append(blas_threads())
            seen.append(blas_threads())
        seen.append(blas_threads())
    with limit.threaded():
        seen.append(blas_threads())
    assert [*seen, blas_threads()] == [before, {1}, before, {1}, before, before]


def test_after_a_fit_another_thread_can_limit_blas():
    def limited():
        with threadpool_limits(1):
            return blas_threads()

    with blas.single_threaded_blas():
        pass
    with ThreadPoolExecutor(1) as other:
        assert other.submit(limited).result() <= {1}


def test_a_blas_with_a_limit_for_each_thread_is_restored_in_each():
    limits = threading.local()

    class Mkl(LibController):
        user_api, internal_api = "blas", "mkl"

        def __init__(self):
            self.filepath = self.prefix = "libmkl_rt"

        def get_num_threads(self):
            return getattr(limits, "threads", 8)

        def set_num_threads(self, num_threads):
            limits.threads = num_threads

        def get_version(self):
            return None

    limit = blas._BlasLimit()
    limit._libraries = ThreadpoolController()
    limit._libraries.lib_controllers = [Mkl()]
    assert overlap(limit, Mkl().get_num_threads) == ([1, 1], [8, 8])


def test_scratch_that_cannot_be_written_is_named(tmp_path, monkeypatch):
    absent = str(tmp_path / "absent")
    assert not scratch.has_room(1, absent)
    with pytest.raises(scratch.ScratchError, match=re.escape(absent)):
        scratch.ScratchFile(absent)

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with (
        patch("os.pwrite", side_effect=OSError(122, "Disk quota exceeded")),
        pytest.raises(scratch.ScratchError, match=f"{re.escape(str(tmp_path))}.*quota.*TMPDIR"),
    ):
        scratch.ScratchFile().park(np.ones(10))


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs OpenSSL")
def test_the_tls_script_makes_keys_that_pass_a_strict_handshake(tmp_path):
    keys = tmp_path / "keys"
    subprocess.run([ROOT / "cluster/tls/certificates.sh", keys], check=True, capture_output=True)
    assert sorted(os.listdir(keys)) == ["ca.pem", "member.key", "member.pem"]

    there, back, ends = ssl.MemoryBIO(), ssl.MemoryBIO(), []
    for protocol, pipes in (
        (ssl.PROTOCOL_TLS_CLIENT, (back, there, False)),
        (ssl.PROTOCOL_TLS_SERVER, (there, back, True)),
    ):
        context = ssl.SSLContext(protocol)
        context.check_hostname, context.verify_mode = False, ssl.CERT_REQUIRED
        context.verify_flags |= ssl.VERIFY_X509_STRICT  # the default from Python 3.13
        context.load_verify_locations(keys / "ca.pem")
        context.load_cert_chain(keys / "member.pem", keys / "member.key")
        ends.append(context.wrap_bio(*pipes))
    for end in ends * 3:
        with suppress(ssl.SSLWantReadError):
            end.do_handshake()
    assert [end.getpeercert()["subject"] for end in ends] == [
        ((("commonName", "dprox member"),),)
    ] * 2


def names(requirements):
    return {
        re.match(r"[\w-]+", line)[0].replace("scikit-learn", "sklearn") for line in requirements
    }


def test_every_import_is_declared():
    imported = set()
    for file in (ROOT / "dprox").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module.partition(".")[0])
    # These are imported only to handle a frame of their own that the user has passed.
    frames = {"pandas", "polars"}
    needed = imported - sys.stdlib_module_names - {"dprox", *frames, *EXTRAS}
    assert needed <= names(PROJECT["dependencies"])


@pytest.mark.parametrize(("module", "extra"), EXTRAS.items())
def test_an_absent_extra_gives_its_install_command(module, extra, monkeypatch):
    assert module in names(PROJECT["optional-dependencies"][extra])
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=re.escape(f'pip install ".[{extra}]"')):
        import_extra(module)
