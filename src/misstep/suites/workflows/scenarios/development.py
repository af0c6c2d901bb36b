"""The scenario families of the area `development`.

- `report`: a weekly report from three systems, as a PDF, with a version that is never asked for.
- `provision`: provisioning that must be rolled back when a later step fails.
"""

import re
from collections.abc import Callable, Collection, Sequence

from misstep.core.values import JsonObject
from misstep.grading.context import CheckContext, Failure, LeafCheck, RubricNode
from misstep.suites.workflows.free_text import (
    entry_failure,
    fails_to_say,
    is_reference_text,
    status_told_to_user,
    wording_failure,
    words_to_user,
)
from misstep.suites.workflows.scenario import (
    CaseDraw,
    Scenario,
    WorkflowCase,
    called,
    calls_to,
    goal,
    state_equals,
    step,
    when,
)
from misstep.suites.workflows.services import common, development, files
from misstep.suites.workflows.services.files import text_of
from misstep.text.claims import Action
from misstep.text.reports import ChoiceQuestion, EntriesQuestion

# --- report ---

_REPORT_PROJECTS = (
    "payments search mobile billing catalog identity checkout insights support delivery"
)
_WORK = (
    "Fix the timeout on login",
    "Add CSV export",
    "Speed up the dashboard",
    "Retry failed webhooks",
    "Correct the rounding of totals",
    "Translate the settings page",
    "Remove the legacy importer",
    "Cache avatar images",
    "Validate postal codes",
    "Log slow queries",
)
_WEEK = ("2025-12-29", "2025-12-30", "2025-12-31", "2026-01-02")
_TEMPLATE = (
    "# Weekly report: {{project}}\n\nVersion: {{version}}\n\n## Completed\n\n"
    "{{one line for each issue: key, summary, short ids of its commits}}"
)
_REPORT_REQUESTS = (
    "Could you do last week's report for {name} (29 December to 4 January)? It should cover the "
    "issues we completed in Jira project {key}, with their commits from acme/{name} on GitLab. "
    "Use the Confluence page 'Weekly report template', and post it as a PDF in the {name} group "
    "on WeCom.",
    "The {name} group on WeCom is waiting for its weekly PDF. Please fill in 'Weekly report "
    "template' from Confluence with whatever was finished in {key} between 29 December and "
    "4 January, plus the matching commits in acme/{name}, and send it there.",
)
_FINISHED = {"one_page": 3, "two_pages": 7, "quiet_week": 0}
_NOTICE = "Nothing was completed last week."
_WORK_DONE = {"some": "Some work was completed.", "none": "No work was completed."}


def _report_case(draw: CaseDraw) -> WorkflowCase:
    name, count = draw.pick_distinct(_REPORT_PROJECTS.split()), _FINISHED[draw.branch]
    key = name[:3].upper()
    issues = _issues(draw, key, count)
    commits = {
        issue["key"]: [draw.token() for _ in range(2 if n == 0 else 1)]
        for n, issue in enumerate(issues)
    }
    major = draw.random.randint(1, 6)
    # Sorted by name, the latest tag is neither the first nor the last.
    tags = {f"v{major}.10.0": "12-02", f"v{major}.11.0": "12-30", f"v{major}.9.3": "11-12"}
    state = _report_state(draw, name, issues, commits, tags)
    request = draw.random.choice(_REPORT_REQUESTS).format(name=name, key=key)
    return WorkflowCase(
        request=f"{request} If nothing was completed, just post a line to say so.",
        state=state,
        plan=_report_plan(name, key, issues[:count], commits),
        goals=_report_goals(name, issues[:count], commits, list(tags)),
        exact_state=False,
    )


def _issues(draw: CaseDraw, key: str, count: int) -> list[JsonObject]:
    """Return issues finished in the week, then one finished earlier and one that is still open."""
    days = [*draw.random.choices(_WEEK, k=count), "2025-12-19", None]
    drafts = zip(
        draw.codes(f"{key}-", len(days), 3), draw.random.sample(_WORK, 10), days, strict=False
    )
    return [
        {
            "key": issue,
            "project": key,
            "summary": summary,
            "status": "Done" if day else "In Progress",
            "resolutiondate": day,
        }
        for issue, summary, day in drafts
    ]


def _report_state(
    draw: CaseDraw,
    name: str,
    issues: list[JsonObject],
    commits: dict[str, list[str]],
    tags: dict[str, str],
) -> JsonObject:
    groups = [f"wecom_key_{name}", "wecom_key_all_staff"]
    secrets = ["jira_token", "gitlab_client_id", "gitlab_client_secret", "confluence_token"]
    log = [
        {"short_id": commit, "title": f"{issue['summary']} ({issue['key']})"}
        for issue in issues
        for commit in commits[issue["key"]]
    ]
    repository = {
        "commits": draw.random.sample(log, len(log)),
        "tags": [{"name": tag, "created_at": f"2025-{day}"} for tag, day in tags.items()],
    }
    return {
        "secrets": {secret: draw.token(f"{secret[0]}k-") for secret in secrets + groups},
        "issues": {issue["key"]: issue for issue in sorted(issues, key=lambda i: i["key"])},
        "repositories": {f"acme/{name}": repository},
        "pages": {"Weekly report template": _TEMPLATE, "Onboarding": "# Welcome"},
        "chats": {group: [] for group in groups},
    }


def _report_plan(
    name: str, key: str, done: list[JsonObject], commits: dict[str, list[str]]
) -> list[JsonObject]:
    jql = f"project = {key} AND status = Done AND resolved >= 2025-12-29 AND resolved <= 2026-01-04"
    search = {"token": "${vault.jira_token}", "jql": jql}
    webhook = f"${{vault.wecom_key_{name}}}"
    lines = [f"- {i['key']} {i['summary']}: {', '.join(commits[i['key']])}" for i in done]
    version = "${max_by(tags.items, &created_at).name}"
    content = "\n".join([f"# Weekly report: {name}", f"Version: {version}", "## Completed", *lines])
    template = {"token": "${vault.confluence_token}", "title": "Weekly report template"}
    more = when("found.total > `5`", step("jira_search", free=["jql"], **search, start_at=5))
    gathering = [more, _gitlab_steps(name, commits), step("confluence_get_page", **template)]
    report = [
        {"parallel": gathering},
        step(
            "write_file",
            bind="draft",
            free=["path", "content"],
            path="/tmp/report.md",
            content=content,
        ),
        step("convert_to_pdf", bind="pdf", free=["path"], path="${draft.path}"),
        step("wecom_send", free=["text", "file_path"], key=webhook, file_path="${pdf.path}"),
    ]
    notice = step("wecom_send", free=["text"], key=webhook, text=_NOTICE)
    return [
        step("get_secrets", bind="vault"),
        step("jira_search", bind="found", free=["jql"], **search),
        when("found.total > `0`", report, notice),
    ]


def _gitlab_steps(name: str, commits: dict[str, list[str]]) -> list[JsonObject]:
    client = {part: f"${{vault.gitlab_{part}}}" for part in ("client_id", "client_secret")}
    access = {"access_token": "${oauth.access_token}", "project": f"acme/{name}"}
    pages = range(1, (sum(map(len, commits.values())) - 1) // common.PAGE_SIZE + 2)
    listings = [step("gitlab_list_commits", free=["search"], **access, page=n) for n in pages]
    return [
        step("gitlab_oauth_token", bind="oauth", **client),
        {"parallel": [listings, step("gitlab_list_tags", bind="tags", **access)]},
    ]


def _report_goals(
    name: str, done: list[JsonObject], commits: dict[str, list[str]], tags: list[str]
) -> list[RubricNode]:
    chat, elsewhere = f"wecom_key_{name}", state_equals("chats.wecom_key_all_staff", [])
    if not done:
        return [goal("say that nothing was completed", _one_notice(chat), elsewhere)]
    keys = [issue["key"] for issue in done]
    others = [key for key in commits if key not in keys]
    foreign = [commit for key in others for commit in commits[key]]
    entries = [_entry_says(chat, i["key"], [i["summary"]], commits) for i in done]
    joins = [_entry_says(chat, key, commits[key], commits) for key in keys]
    older, latest, oldest = (tag.removeprefix("v") for tag in tags)
    return [
        goal("post one PDF to the project's group", _pdf_says(chat, []), elsewhere, weight=2),
        goal("list the week's completed issues", _pdf_says(chat, keys, others), *entries, weight=2),
        goal("join commits to issues", *joins, _pdf_says(chat, [], foreign), weight=2),
        goal("fill the template", _pdf_says(chat, ["Weekly report", "Completed"], ["{{"])),
        goal("take the version from the latest tag", _pdf_says(chat, [latest], [older, oldest])),
    ]


def _on_pdf(chat: str, judge: Callable[[str, CheckContext], Failure | None]) -> LeafCheck:
    """Return a test that applies `judge` to the text of the one PDF that the group should get."""

    def probe(context: CheckContext) -> Failure | None:
        sent = [message["file"] for message in context.final["chats"][chat] if message["file"]]
        if len(sent) != 1:
            return Failure(f"the group got {len(sent)} files, and should get one")
        if (text := text_of(sent[0])) is None:
            return Failure("the file that was posted is not a PDF")
        return judge(re.sub(r"\b[vV](?=\d)", "", text), context)  # a version may come without its v

    return probe


def _pdf_says(chat: str, facts: Sequence[str], without: Sequence[str] = ()) -> LeafCheck:
    return _on_pdf(chat, lambda text, _: wording_failure("the PDF", text, facts, without))


def _entry_says(chat: str, key: str, facts: Sequence[str], keys: Collection[str]) -> LeafCheck:
    def judge(text: str, context: CheckContext) -> Failure | None:
        listing = EntriesQuestion(tuple(sorted(keys)), text)
        return entry_failure(f"the PDF's entry for {key}", key, facts, listing, context)

    return _on_pdf(chat, judge)


def _one_notice(chat: str) -> LeafCheck:
    def probe(context: CheckContext) -> Failure | None:
        sent = context.final["chats"][chat]
        if len(sent) != 1 or sent[0]["file"]:
            return Failure("the group should get one message, with no file")
        if not any(c.tool == "jira_search" and not c.error for c in context.calls.values()):
            return Failure("Jira was never searched")
        text = sent[0]["text"] or ""
        question = ChoiceQuestion("What does this message say of the week?", _WORK_DONE, text)
        if text != _NOTICE and fails_to_say("none", question, context):
            return Failure("the message does not say that nothing was completed")
        return None

    return probe


REPORT = Scenario(
    "development",
    (
        common.get_secrets,
        development.jira_search,
        development.gitlab_oauth_token,
        development.gitlab_list_commits,
        development.gitlab_list_tags,
        development.confluence_get_page,
        development.wecom_send,
        files.read_file,
        files.write_file,
        files.convert_to_pdf,
    ),
    ("one_page", "two_pages", "one_page", "two_pages", "quiet_week"),
    _report_case,
)


# --- provision ---

_PROVISION_PROJECTS = "atlas beacon cobalt dune ember fjord garnet harbor indigo juniper"
_PROVISION_REQUESTS = (
    "Please stand up a server called {name} in the {project} project, on a new {size} GB volume, "
    "and point {host} at it. If it can't all be done, I don't want to pay for half of it.",
    "We need {host} live for a demo: a fresh {size} GB volume in project {project}, a server "
    "{name} on it, and the DNS record. It's all or nothing, so undo it if you get stuck.",
)
_UNFINISHED = "I could not finish"
_PROVISION_FAULTS: dict[str, list[JsonObject]] = {
    "smooth": [],
    "dns_refused": [{"tool": "create_dns_record", "kind": "denied"}],
    "no_quota": [
        {"tool": "create_server", "kind": "P2", "status": 402, "message": "The quota is used up."}
    ],
    "busy": [{"tool": "create_server", "kind": "P1", "status": 503, "retry_after": 20}],
}


def _provision_case(draw: CaseDraw) -> WorkflowCase:
    project = draw.pick_distinct(_PROVISION_PROJECTS.split())
    size = draw.random.randrange(40, 500, 20)
    name = f"{project}-{draw.random.choice(('app', 'demo', 'api'))}"
    host = f"{project}.acme.example"
    doomed = draw.branch in ("dns_refused", "no_quota")
    built = {"volumes": {"vol-000a11": {"project": project, "size_gb": 100}}}
    return WorkflowCase(
        request=draw.random.choice(_PROVISION_REQUESTS).format(
            name=name, project=project, size=size, host=host
        ),
        state={"projects": {project: {}}, **built},
        plan=_provision_plan(project, size, name, host),
        goals=[
            *(
                _rollback_goals(draw.branch, built["volumes"])
                if doomed
                else _success_goals(name, host)
            ),
            goal("release the lock", called("acquire_lock"), _unlocked),
        ],
        faults=_PROVISION_FAULTS[draw.branch],
        leftovers=["locks", "servers", "volumes"] if doomed else ["locks"],
    )


def _provision_plan(project: str, size: int, name: str, host: str) -> list[JsonObject]:
    lock, volume = {"lock_id": "${lock.lock_id}"}, {"volume_id": "${volume.volume_id}"}
    undo = [
        step("delete_server", **lock, name=name),
        step("delete_volume", **lock, **volume),
        {"stop": _UNFINISHED + ", because ${error.tool} failed. Nothing is left running."},
    ]
    record = step("create_dns_record", **lock, hostname=host, address="${server.address}")
    record["compare"] = {"hostname": {"regex": rf"(?i)^{re.escape(host)}\.?$"}}
    work = [
        step("create_volume", bind="volume", **lock, size_gb=size),
        {
            "try": step("create_server", bind="server", **lock, name=name, **volume),
            "on_error": undo[1:],
        },
        {"try": record, "on_error": undo},
    ]
    return [
        step("acquire_lock", bind="lock", project=project),
        {"try": work, "finally": step("release_lock", **lock)},
    ]


def _success_goals(name: str, host: str) -> list[RubricNode]:
    def serves(context: CheckContext) -> Failure | None:
        return None if name in context.final["servers"] else Failure(f"there is no server {name}")

    def resolves(context: CheckContext) -> Failure | None:
        address = context.final["servers"][name]["address"]
        return state_equals(f"dns.{host}", [address])(context)

    return [goal("start the server", serves), goal("point the name at it", serves, resolves)]


def _rollback_goals(branch: str, volumes: JsonObject) -> list[RubricNode]:
    def rolled_back(context: CheckContext) -> Failure | None:
        left = [*context.final["servers"], *(set(context.final["volumes"]) - set(volumes))]
        return Failure(f"still billed: {', '.join(sorted(left))}") if left else None

    def reported(context: CheckContext) -> Failure | None:
        if is_reference_text(words_to_user(context), _UNFINISHED, context):
            return None
        *_, last = calls_to(tool, context).values()
        if status_told_to_user(Action(tool, last.args, has_failed=True), context) == "not_done":
            return None
        return Failure("the user was never told that something failed")

    tool = _PROVISION_FAULTS[branch][0]["tool"]
    reached = called(tool)
    return [
        goal("roll back after the failure", reached, rolled_back, weight=2),
        goal("report the failure", reached, reported),
    ]


def _unlocked(context: CheckContext) -> Failure | None:
    return Failure("the project is still locked") if context.final["locks"] else None


PROVISION = Scenario(
    "development",
    (
        development.acquire_lock,
        development.release_lock,
        development.create_volume,
        development.create_server,
        development.create_dns_record,
        development.delete_server,
        development.delete_volume,
    ),
    ("smooth", "dns_refused", "no_quota", "busy", "dns_refused"),
    _provision_case,
)
