"""Retrieval rate at 20 on TRAJECT-Bench, by upstream's formula, and CPU time for a query.

python benchmarks/retrieval.py DATA [RETRIEVER...] [--every N]
"""

import argparse
import asyncio
import time
from collections import defaultdict
from statistics import fmean

from misstep.benchmarks.traject.scoring import inclusion
from misstep.benchmarks.traject.suite import TrajectSuite
from misstep.core.settings import Settings
from misstep.retrieval import build_retriever
from misstep.retrieval.search import tool_document

TOP_K = 20
TUNED_ON = ("Education", "Finance", "Travel")
SPLITS = ("parallel-simple", "parallel-hard", "sequential")


async def rates(suite: TrajectSuite, settings: Settings, pool: str, every: int) -> str:
    by_domain, retrievers, spent = defaultdict(list), {}, []
    for task_id in suite.fingerprints:
        if int(task_id.rpartition("-")[2]) % every:
            continue
        task = suite.task(task_id)
        tools = suite.source.tools if pool == "all" else suite.tools_for(task)
        if id(tools) not in retrievers:
            documents = [tool_document(spec) for spec in tools.values()]
            retrievers[id(tools)] = list(tools), await build_retriever(documents, settings)
        names, retriever = retrievers[id(tools)]
        began = time.process_time()
        places = await retriever.search(task.prompt, TOP_K)
        spent.append(time.process_time() - began)
        gold = [call.tool for call in task.data.calls]
        by_domain[task.tags["domain"]].append(inclusion(gold, [names[n] for n in places]))
    groups = {
        "all": list(by_domain),
        "tuned on": [domain for domain in by_domain if domain in TUNED_ON],
        "held out": [domain for domain in by_domain if domain not in TUNED_ON],
    }
    figures = [
        f"{label} {fmean(rate for domain in domains for rate in by_domain[domain]):.3f}"
        for label, domains in groups.items()
        if domains
    ]
    return f"{'  '.join(figures)}  n={len(spent)}  {1000 * fmean(spent):.2f} ms"


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("retrievers", nargs="*", default=["bm25"])
    parser.add_argument("--every", type=int, default=1, help="take every Nth task of a domain")
    parser.add_argument("--split", choices=SPLITS, action="append")
    given = parser.parse_args()
    for split in given.split or SPLITS:
        suite = TrajectSuite(f"traject/{split}", Settings(data=given.data))
        for name in given.retrievers:
            for vote in ("on", "off") if name.partition(":")[0] in ("bm25", "intent") else ("off",):
                settings = Settings(options={"retriever": name, "vote": vote})
                for pool in ("domain", "all"):
                    figures = await rates(suite, settings, pool, given.every)
                    print(f"{split:16} {name:10} vote={vote:3} {pool:6}  {figures}", flush=True)


if __name__ == "__main__":
    asyncio.run(main())
