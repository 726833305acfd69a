"""Nothing that the workbench writes replaces a file that it did not write, or leaves half a file."""

import errno
import os
from pathlib import Path

import pytest

import workbench as wb
from course import release
from tests.support import kernel_text

TEXT = kernel_text({"y": '(64,), "int32"'}, "y[t] = t", "1, threads=64", "count")
SOURCE = f"from workbench import tile as T\n\n{TEXT}\n"
FORMAT_1 = Path(__file__).parents[1] / "data" / "trace_format_1.html"


@pytest.fixture(scope="module")
def trace():
    return wb.compile(wb.parse(TEXT), target="sm_80")


@pytest.fixture
def full_disk(monkeypatch):
    def fail(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    return lambda: monkeypatch.setattr(os, "fsync", fail)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("verb", ["trace", "verify"])
@pytest.mark.parametrize(
    "name", ["k.py", "./sub/../k.py", "soft.html", "hard.html", "notes.html", "__init__.py", "sub"]
)
def test_the_html_option_replaces_no_file_of_the_users(verb, name, command, tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "k.py").write_text(SOURCE)
    (tmp_path / "soft.html").symlink_to("k.py")
    (tmp_path / "hard.html").hardlink_to(tmp_path / "k.py")
    (tmp_path / "notes.html").write_text("<!doctype html>\n<p>My notes</p>")
    (tmp_path / "__init__.py").touch()
    before = contents(tmp_path)
    status, output = command(verb, "k.py", "--html", name)
    assert status == 2 and "Cannot write" in output
    assert contents(tmp_path) == before


def test_a_saved_trace_is_not_replaced_while_it_is_the_input(trace, command, tmp_path):
    before = trace.save(tmp_path / "t.html").read_bytes()
    assert command("verify", "t.html", "--html", "t.html")[0] == 2
    assert (tmp_path / "t.html").read_bytes() == before


@pytest.mark.parametrize(
    "earlier", [b"", FORMAT_1.read_bytes(), FORMAT_1.read_bytes().replace(b"\n", b"\r\n")], ids=len
)
def test_an_earlier_output_is_replaced_through_its_link_and_keeps_its_mode(earlier, trace, tmp_path):
    page, link = tmp_path / "page.html", tmp_path / "latest.html"
    page.write_bytes(earlier)
    page.chmod(0o600)
    link.symlink_to(page)
    trace.save(link)
    trace.save(link)
    assert link.is_symlink() and wb.load(page)[-1].ir == trace[-1].ir
    assert page.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("mark", ["<body>", "</body>", "</html>", '<script type="module">'])
def test_a_saved_page_with_the_users_notes_is_theirs(mark, trace, tmp_path):
    page = trace.save(tmp_path / "page.html")
    annotated = page.read_text().replace(mark, f"<p>My notes</p>{mark}")
    page.write_text(annotated)
    with pytest.raises(wb.Error, match="did not write"):
        trace.save(page)
    assert page.read_text() == annotated


def test_a_pipe_and_a_loop_of_links_are_refused(trace, tmp_path):
    os.mkfifo(tmp_path / "pipe.html")
    (tmp_path / "loop.html").symlink_to("loop.html")
    for name in ("pipe.html", "loop.html"):
        with pytest.raises(wb.Error, match="Cannot write"):
            trace.save(tmp_path / name)
    assert (tmp_path / "loop.html").is_symlink() and (tmp_path / "pipe.html").is_fifo()


def test_a_full_disk_keeps_the_old_page_and_leaves_no_half_file(trace, full_disk, command, tmp_path):
    trace.save(tmp_path / "old.html")
    before = contents(tmp_path)
    full_disk()
    for name in ("old.html", "new.html"):
        with pytest.raises(wb.Error, match="No space"):
            trace.save(tmp_path / name)
    assert command("lab", "--no-start")[0] == 1
    assert contents(tmp_path) == before


def test_a_release_replaces_its_own_notebooks_but_not_one_that_was_worked_in(tmp_path, monkeypatch):
    first, second = release.sources()[:2]
    monkeypatch.setattr(release, "sources", lambda: [first, second])
    release.release(tmp_path)
    release.release(tmp_path)
    worked_in = tmp_path / second.name
    worked_in.write_text(worked_in.read_text().replace("raise NotImplementedError()", "return 42"))
    (tmp_path / first.name).unlink()
    before = contents(tmp_path)
    with pytest.raises(wb.Error, match=second.name):
        release.release(tmp_path)
    assert contents(tmp_path) == before
