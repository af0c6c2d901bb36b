"""Retrieval rate at 20 on each domain of TRAJECT-Bench, by upstream's formula, and its CPU time.

python benchmarks/retrieval.py DATA [RETRIEVER...] [--every N]
"""

import argparse
import asyncio
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from statistics import fmean

from misstep.benchmarks.traject.scoring import inclusion
from misstep.benchmarks.traject.suite import TrajectSuite
from misstep.core.settings import Settings
from misstep.core.task import Task
from misstep.core.world import Tools
from misstep.retrieval import build_retriever
from misstep.retrieval.search import tool_document

TOP_K = 20
TUNED_ON = ("Education", "Finance", "Travel")
SPLITS = ("parallel-simple", "parallel-hard", "sequential")
POOLS = ("domain", "all")


def queries(suite: TrajectSuite, pool: str, every: int) -> Iterator[tuple[Task, Tools]]:
    """Yield every Nth task of each domain, with the tools to search."""
    for task_id in suite.fingerprints:
        if int(task_id.rpartition("-")[2]) % every == 0:
            task = suite.task(task_id)
            yield task, suite.source.tools if pool == "all" else suite.tools_for(task)


def figures(offers: Iterable[tuple[Task, list[str]]]) -> str:
    """Return the rate over all domains and over those held out, then a line with each one's."""
    by_domain = defaultdict(list)
    for task, offered in offers:
        gold = [call.tool for call in task.data.calls]
        by_domain[task.tags["domain"]].append(inclusion(gold, offered))
    groups = {"all": list(by_domain), "held out": list(by_domain.keys() - TUNED_ON)}
    pooled = {
        label: [r for name in names for r in by_domain[name]] for label, names in groups.items()
    }
    lines = (
        "  ".join(f"{name} {fmean(rates):.3f} (n={len(rates)})" for name, rates in line if rates)
        for line in (pooled.items(), sorted(by_domain.items()))
    )
    return "\n    ".join(lines)


async def measure(asked: Iterable[tuple[Task, Tools]], settings: Settings) -> str:
    offers, retrievers, spent = [], {}, []
    for task, tools in asked:
        if id(tools) not in retrievers:
            documents = [tool_document(spec) for spec in tools.values()]
            retrievers[id(tools)] = list(tools), await build_retriever(documents, settings)
        names, retriever = retrievers[id(tools)]
        began = time.process_time()
        places = await retriever.search(task.prompt, TOP_K)
        spent.append(time.process_time() - began)
        offers.append((task, [names[n] for n in places]))
    return f"{1000 * fmean(spent):.2f} ms  {figures(offers)}"


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("retrievers", nargs="*", default=["bm25"])
    parser.add_argument("--every", type=int, default=1, help="take every Nth task of a domain")
    parser.add_argument("--split", choices=SPLITS, action="append")
    given = parser.parse_args()
    for split in given.split or SPLITS:
        suite = TrajectSuite(f"traject/{split}", Settings(data=given.data))
        asked = {pool: list(queries(suite, pool, given.every)) for pool in POOLS}
        for pool in POOLS:
            whole = figures((task, list(tools)) for task, tools in asked[pool])
            print(f"{split:16} {'whole pool':19} {pool:6}  {whole}")
        for name in given.retrievers:
            for vote in ("on", "off") if name.partition(":")[0] in ("bm25", "intent") else ("off",):
                settings = Settings(options={"retriever": name, "vote": vote})
                for pool in POOLS:
                    found = await measure(asked[pool], settings)
                    print(f"{split:16} {name:10} vote={vote:3} {pool:6}  {found}", flush=True)


if __name__ == "__main__":
    asyncio.run(main())
