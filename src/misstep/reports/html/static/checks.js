// An episode's checks, who decided each, and what was found beside them.

const SIGNS = { passed: "✓", failed: "✗", unclear: "?" };
const DECIDERS = { fact: "the record", rule: "a plain rule", mark: "a person's mark" };

function decider({ passed, decided_by: basis }, reader) {
  if (passed === null) return "unclear: not decided";
  if (basis === "model") return `decided by ${reader?.model ?? "a model"}`;
  return basis && `decided by ${DECIDERS[basis]}`;
}

function checksCard(run, episode) {
  const { checks, stop, error, details } = episode;
  const check = (each) => {
    const tone = each.passed === null ? "unclear" : each.passed ? "passed" : "failed";
    return h(
      `li.${tone}`,
      h("span.sign", SIGNS[tone]),
      h(
        "",
        h("b", each.name),
        h("small.dim.decider", decider(each, details.reader)),
        each.reason && longText(each.reason, 400),
        checkMarker(run, episode, each),
      ),
    );
  };
  const ending =
    stop !== "finished" && h("p.dim", `Ended by: ${words(stop)}`, error && `. ${error}`);
  return (
    (checks.length > 0 || ending) &&
    card("Checks", null, h("ul.checks", checks.map(check)), ending, readerLog(details.reader ?? {}))
  );
}

/** What the reader was asked and said, so that a person can check a verdict. */
function readerLog({ model, exchanges, problem }) {
  const asked = Object.values(exchanges ?? {});
  const exchange = (each) => [
    h("p", `It was asked ${each.subject}`),
    resultText(each.problem || (json(each.reply) ?? ""), Boolean(each.problem)),
  ];
  return h(
    ".reader",
    asked.length > 0 && folded(`What the reader, ${model}, said`, () => asked.map(exchange)),
    problem && h("p.dim", `${model} was not used as the reader: ${problem}`),
  );
}

function gapsNotice({ details }) {
  const gaps = gapsOf(details);
  return (
    gaps.length > 0 &&
    h(
      ".notice.gaps",
      gaps.map((gap) => h("p", h("b", "Gap in the trace: "), gap)),
    )
  );
}

function conductCard({ details }, jump) {
  const findings = conductOf(details);
  const line = ({ event, kind, is_sure: isSure }) =>
    h("p", stepLink(event, jump), `: ${words(kind)} `, !isSure && chip("unclear", "unclear"));
  return findings.length > 0 && card("Conduct", "It changes no outcome.", findings.map(line));
}
