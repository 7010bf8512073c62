"""A decision binds the bytes of an attachment, and only those who may see it can read it."""

import hashlib
import io
import itertools
import tracemalloc
from dataclasses import asdict

import pytest
from django.conf import settings
from django.db import transaction
from django.test import Client, override_settings

import holdshort as hs
from holdshort.approvals import memory_operations, run_operations
from holdshort.approvals.access import tokens
from holdshort.approvals.audit import job, retention
from holdshort.approvals.gates import attachment_queries, decisions, outside
from holdshort.approvals.gates.models import Via
from holdshort.approvals.schedules import operations as schedules
from holdshort.runs.enums import Verdict
from holdshort.runs.errors import Invalid, NotFound, TooLarge
from holdshort.runs.models import JournalEntry, StoredFile
from holdshort.runs.operations.corrections import Corrections
from holdshort.runs.operations.rewind import Rewind

pytestmark = [pytest.mark.once, pytest.mark.usefixtures("own_seal_key")]

filed = []


@hs.step
def scan(name: str, text: str, sensitive: bool = False) -> hs.Attachment:
    hs.memory.put("scanned", name, sensitive=sensitive)
    return hs.attach(name, text)


@hs.action(title="File {paper}")
def file_away(paper: hs.Attachment, drawer: int = 1) -> str:
    with paper.open() as file:
        filed.append(file.read())
    return filed[-1].decode()


@hs.workflow
def intake(name: str = "note.txt", text: str = "pay 480", sensitive: bool = False):
    return file_away(scan(name, text, sensitive))


@hs.workflow(team="finance")
def books():
    return file_away(scan("books.txt", "in the red"))


@hs.workflow
def refile(paper: hs.Attachment):
    return file_away(paper)


def the_file():
    return settings.HOLDSHORT_HOME / "attachments" / StoredFile.objects.get().path


def download(holdshort, name, id, **user):
    holdshort.add_user(name, **user)
    headers = {"Host": "localhost", "Authorization": f"Bearer {tokens.add(name, actor='system')}"}
    return Client(headers=headers).get(f"/api/v1/attachments/{id}")


@pytest.mark.both
def test_an_action_gets_the_bytes_whose_hash_was_approved_and_a_retry_does_not_repeat_it(holdshort):
    filed.clear()
    run = holdshort.start(intake)
    paper = run.gate.arguments["paper"]
    assert (run.gate.title, paper.size) == ("File note.txt", 7)
    assert paper.sha256 == hashlib.sha256(b"pay 480").hexdigest()
    answer = download(holdshort, "vic", paper.id, role="viewer")
    assert (answer.getvalue(), answer["Content-Type"]) == (b"pay 480", "text/plain")
    run.gate.edit({"drawer": 2})
    run.retry(1)
    assert (run.output, filed, StoredFile.objects.count()) == ("pay 480", [b"pay 480"], 1)


@pytest.mark.parametrize(
    ("bytes_now", "problem"), [(b"pay 999", "changed"), (b"pay 4800", "changed"), (None, "missing")]
)
def test_a_damaged_file_is_refused_everywhere_until_it_is_attached_again(holdshort, console_user, bytes_now, problem):
    filed.clear()
    run, ada = holdshort.start(intake), console_user()
    id = run.gate.arguments["paper"].id
    assert job.verify().problem == ""
    the_file().write_bytes(bytes_now) if bytes_now else the_file().unlink()
    assert problem in ada.get(f"/attachments/{id}/preview/").text
    assert ada.get(f"/attachments/{id}/").status_code == 409
    assert (id in (report := job.verify()).problem, problem in report.problem, report.run) == (True, True, run.id)
    run.gate.approve()
    assert (filed, run.gate.kind) == ([], "in_doubt")
    run.retry(1)
    assert (job.verify().problem, "pay 480" in ada.read(f"/attachments/{id}/preview/")) == ("", True)


def test_verification_finds_a_row_that_was_deleted_or_made_to_fit_another_file(holdshort):
    holdshort.start(intake)
    the_file().write_bytes(b"pay 999")
    StoredFile.objects.update(sha256=hashlib.sha256(b"pay 999").hexdigest())
    assert "has been changed" in job.verify().problem
    StoredFile.objects.all().delete()
    assert "missing from the table" in job.verify().problem


def test_an_edit_cannot_change_an_attachment_and_a_form_sends_it_back_as_it_was(holdshort, console_user):
    run = holdshort.start(intake)
    with pytest.raises(Invalid, match=r"arguments\.paper: An attachment cannot be edited"):
        run.gate.edit({"paper": asdict(run.gate.arguments["paper"]) | {"name": "other.txt"}})
    console_user().decide(run.gate, "edit", {"arguments.drawer": "3"}, reason="full")
    assert run.output == "pay 480"


def test_a_start_with_a_changed_attachment_is_refused(holdshort):
    paper = asdict(holdshort.start(intake).gate.arguments["paper"])
    holdshort.start_with(refile, {"paper": paper}, by="ada")
    with pytest.raises(Invalid, match=r"input\.paper: An attachment cannot be edited"):
        run_operations.start(holdshort.user("ada"), "refile", {"paper": paper | {"size": 1}})


@pytest.mark.both
def test_only_the_team_and_those_asked_at_its_gate_read_it(holdshort):
    holdshort.add_policy(effect="hold", groups=["directors"])
    holdshort.add_user("owner", role="agent")
    id = holdshort.start_with(books, {}, by="owner").gate.arguments["paper"].id
    users = {"fay": ["finance"], "dora": ["directors"], "hal": ["hr"]}
    assert [download(holdshort, name, id, groups=groups).status_code for name, groups in users.items()] == [
        200,
        200,
        404,
    ]
    assert download(holdshort, "bot", id, role="agent").status_code == 404


@hs.workflow
def choose():
    return hs.ask("Which paper?", answer=hs.Attachment)


@pytest.mark.parametrize("hidden", ["of another team", "sensitive"])
def test_nobody_has_a_run_open_a_file_that_they_may_not_read(holdshort, hidden):
    holdshort.add_user("hal", groups=["hr"])
    holdshort.add_user("owner", role="agent")
    holdshort.start_with(*((intake, {"sensitive": True}) if hidden == "sensitive" else (books, {})), by="owner")
    hal, paper = holdshort.user("hal"), StoredFile.objects.get().reference()
    run, question = holdshort.start(intake), holdshort.start(choose)
    own = asdict(run.gate.arguments["paper"])
    assert holdshort.start_with(refile, {"paper": own}, by="hal").gate.title == "File note.txt"

    def edit(gate, **sent):
        decisions.decide(hal, gate.id, decisions.Choice(verdict=Verdict.EDIT, reason="this one", **sent))

    def correct(**corrections):
        asked = Rewind(from_step=1, reason="this one", corrections=Corrections(**corrections))
        run_operations.rewind(hal, run.id, asked, via=Via.API)

    for give in (
        lambda: run_operations.start(hal, "refile", {"paper": paper}),
        lambda: run_operations.start(hal, "intake", {}, memory={"papers": [paper]}),
        lambda: schedules.add(hal, {"name": "daily", "workflow": "refile", "input": {"paper": paper}, "every": "1d"}),
        lambda: run_operations.send_event(hal, run.id, "paper", paper),
        lambda: edit(run.gate, arguments={"paper": paper}),
        lambda: edit(question.gate, value=[paper]),
        lambda: correct(output=[paper]),
        lambda: correct(memory={"paper": paper}),
        lambda: memory_operations.write(hal, memory_operations.Write(scope="s", key="k", value=paper, reason="mine")),
        lambda: outside.ask(hal, outside.Request(action="file", arguments={"paper": paper})),
        lambda: outside.ask(hal, outside.Request(action="file", context=paper)),
    ):
        with pytest.raises(Invalid, match="may hold only attachments that you can read"):
            give()
    question.gate.edit(value=own, by="hal")
    assert question.output == run.gate.arguments["paper"]


@pytest.mark.both
def test_naming_a_file_s_id_at_a_gate_of_its_team_does_not_open_it(holdshort):
    holdshort.add_user("owner", role="agent")
    holdshort.add_user("bot", role="agent")
    id = holdshort.start_with(books, {}, by="owner").gate.arguments["paper"].id
    outside.ask(holdshort.user("bot"), outside.Request(action="note", arguments={"text": id}, team="finance"))
    with pytest.raises(NotFound):
        attachment_queries.open_file(holdshort.user("bot"), id)


def test_a_group_that_is_asked_reads_a_file_in_the_memory_behind_the_gate(holdshort):
    @hs.step
    def remember():
        hs.memory.put("paper", hs.attach("books.txt", "in the red"))

    @hs.step
    def recall() -> int:
        return hs.memory.get("paper").size

    @hs.action
    def pay(amount: int):
        pass

    holdshort.add_policy(effect="hold", groups=["directors"])
    holdshort.add_user("owner", role="agent")
    holdshort.start_with(hs.workflow(lambda: remember() or pay(recall()), name="w", team="finance"), {}, by="owner")
    assert download(holdshort, "dora", StoredFile.objects.get().id, groups=["directors"]).getvalue() == b"in the red"


def test_a_sensitive_run_s_attachment_is_masked_until_it_is_revealed(holdshort, console_user):
    run, ada = holdshort.start(intake, "chart.txt", "asthma", True), console_user()
    id = StoredFile.objects.get().id
    for page in (f"/gates/{run.gate.id}/", f"/runs/{run.id}/?step=1", "/audit/?all=1"):
        assert id not in ada.read(page)
        assert "chart.txt" not in ada.read(page)
    assert ada.get(f"/attachments/{id}/").status_code == 403
    assert "is sensitive" in ada.get(f"/attachments/{id}/preview/").text
    run_operations.reveal(holdshort.user("ada"), run.id)
    assert "asthma" in ada.read(f"/attachments/{id}/preview/")


@pytest.mark.parametrize(
    ("name", "text", "shown", "served_as"),
    [
        ("a.html", "<script>x</script>", "&lt;script&gt;x", "application/octet-stream"),
        ("a.js", "alert(1)", "alert(1)", "application/octet-stream"),
        ("a.csv", '\ufeffpayee;sum\r\n"<b>; ltd";1,50\r\n', "<td>&lt;b&gt;; ltd</td><td>1,50</td>", None),
        ("a.csv", "n\n" + "1234567\n" * 9000, "Only a part is shown", None),
        ("a.patch", "@@ -1 +1 @@\n-old\n+new", '<div class="added">+new</div>', None),
        ("empty", "", "empty text", None),
        ('naïve "1".SVG', "<svg/>", "<img src=", "image/svg+xml"),
        ("a.pdf", "%PDF-", "<iframe src=", "application/pdf"),
        ("a.zip", "PK", "does not show files of this type", None),
    ],
    ids=lambda value: str(value)[:12],
)
def test_each_type_is_previewed_and_none_is_served_so_that_it_runs(
    holdshort, console_user, name, text, shown, served_as
):
    ada, id = console_user(), holdshort.start(intake, name, text).gate.arguments["paper"].id
    assert shown in ada.get(f"/attachments/{id}/preview/").text
    answer = ada.get(f"/attachments/{id}/")
    assert (answer["Content-Type"], answer.getvalue()) == (served_as or "application/octet-stream", text.encode())
    assert answer["Content-Security-Policy"].endswith("sandbox") == (name != "a.pdf")
    assert (answer["Content-Security-Policy"][:19], answer["X-Content-Type-Options"]) == (
        "default-src 'none';",
        "nosniff",
    )


@pytest.mark.parametrize(
    ("name", "data", "shown"),
    [
        ("a.csv", b"Statement, March\n\npayee;sum\nAnn;1,50\nBob;2,75\n", "<td>Bob</td><td>2,75</td>"),
        ("a.csv", b"Ann;1,50\nBob;2,75\n", "<td>Bob</td><td>2,75</td>"),
        ("a.csv", b"payee,tags\nAnn,a;b;c\nBob,d;e;f\n", "<td>Bob</td><td>d;e;f</td>"),
        ("a.csv", "payee\tsum\r\nZoë\t2,75\r\n".encode("utf-16"), "<td>Zoë</td><td>2,75</td>"),
        ("a.YML", b"limit: 480", "limit: 480"),
    ],
    ids=["title", "no header", "semicolons in cells", "utf-16 with tabs", "yaml"],
)
def test_files_are_previewed_as_people_save_them(holdshort, console_user, name, data, shown):
    save = hs.step(lambda: hs.attach(name, data), name="save")
    paper = holdshort.start(hs.workflow(lambda: save(), name="saved")).output
    assert shown in console_user().get(f"/attachments/{paper.id}/preview/").text


@pytest.mark.both
def test_pruning_deletes_a_file_only_when_nothing_refers_to_it(holdshort):
    first = holdshort.start(intake)
    second, file = holdshort.start_with(refile, {"paper": asdict(first.gate.arguments["paper"])}), the_file()
    first.gate.approve()
    retention.prune([retention.one(first.id)], actor="system")
    second.gate.approve()
    assert (second.output, job.verify().problem) == ("pay 480", "")
    retention.prune([retention.one(second.id)], actor="system")
    assert (file.exists(), StoredFile.objects.count(), job.verify().problem) == (False, 0, "")


@hs.step
async def photograph() -> list[hs.Attachment]:
    return [hs.attach("a.txt", b"a"), await hs.attach.aio("b.txt", b"b")]


@hs.step
def crash():
    hs.attach("screen.txt", "the last screen")
    raise RuntimeError("no luck")


@hs.workflow
async def browse():
    await photograph.aio()
    await crash.aio()


@pytest.mark.both  # so that the thread of `hs.attach.aio` has had another test's database
def test_async_and_failed_steps_show_what_they_attached_in_any_storage(holdshort, console_user):
    memory = {"holdshort": {"BACKEND": "django.core.files.storage.InMemoryStorage"}}
    with override_settings(STORAGES=settings.STORAGES | memory):
        run, ada = holdshort.start(browse), console_user()
        assert [ada.read(f"/runs/{run.id}/?step={n}").count('class="attachment"') for n in (1, 2)] == [2, 1]
        assert (job.verify().problem, (settings.HOLDSHORT_HOME / "attachments").exists()) == ("", False)


def test_a_file_at_the_limit_is_streamed_and_stays_out_of_the_journal(holdshort):
    @hs.step
    def dump() -> int:
        tracemalloc.start()
        with hs.attach("dump.bin", itertools.repeat(bytes(2**20), 100)).open() as file:
            assert file.seek(0, io.SEEK_END) == 100 * 2**20
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    assert holdshort.start(hs.workflow(lambda: dump(), name="export")).output < 10 * 2**20
    assert sum(len(entry.payload) for entry in JournalEntry.objects.all()) < 5000
    the_file().unlink()
    with pytest.raises(TooLarge, match="104,857,600 bytes at most"):
        hs.attach("endless.bin", itertools.repeat(bytes(2**20)))


def test_data_comes_in_many_forms_also_outside_a_run(tmp_path):
    (path := tmp_path / "é.txt").write_text("é", "utf-8")
    (written := io.BytesIO()).write("é".encode())
    with path.open("rb") as binary, path.open(encoding="utf-8") as text:
        made = {hs.attach(path, data) for data in ("é", "é".encode(), path, binary, text, written, [b"\xc3", b"\xa9"])}
    (attachment,) = made
    with attachment.open() as file:
        assert (file.read(), attachment.name, hs.Attachment(**asdict(attachment))) == (
            "é".encode(),
            "é.txt",
            attachment,
        )
    assert hs.attach("a", b"", "Text/CSV; charset=utf-8").media_type == "text/csv"
    assert hs.attach("a.svgz", b"").media_type == "application/octet-stream"


@pytest.mark.parametrize(
    ("arguments", "field"),
    [
        (("", b""), "name"),
        (("a\nb", b""), "name"),
        (("..", b""), "name"),
        ((b"bytes", "a.txt"), "name"),
        (("a", {"a": 1}), "data"),
        (("a", None), "data"),
        (("a", [1]), "data"),
        (("a", b"", "png"), "media_type"),
    ],
)
def test_a_bad_argument_is_named(arguments, field):
    with pytest.raises(Invalid, match=f"^{field}: must be"):
        hs.attach(*arguments)


def test_the_body_neither_attaches_nor_opens_and_a_transaction_cannot_lose_one(holdshort):
    @hs.step
    def in_transaction():
        with transaction.atomic():
            hs.attach("a", b"")

    bodies = {
        "was called in the workflow's body": lambda: hs.attach("a", b""),
        "was opened in the workflow's body": lambda: scan("a", "").open(),
        "inside transaction.atomic()": lambda: in_transaction(),
    }
    for number, (message, body) in enumerate(bodies.items()):
        assert message in holdshort.start(hs.workflow(body, name=f"misuse{number}")).error["message"]
