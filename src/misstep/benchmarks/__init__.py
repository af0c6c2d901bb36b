"""Published benchmarks, each as a suite. None imports another.

A benchmark is one folder, and the folders use the same file names for the same jobs:

    __init__.py   its `-o` options, and its entry points: `PROVIDER` and `READER`
    data.py       upstream's file formats, reading them, and `DOWNLOAD` if they can be fetched
    world.py      its tools, where it has its own
    suite.py      the `Suite` subclass, which ties the rest together
    scoring.py    upstream's scoring rules, flaws included, and a verdict without them, which is
                  reported as `strict_success`
    results.py    upstream's result files, for `misstep grade` and `misstep export`
    export.py     the writing of those files, where it is a job of its own

To add one (`toolmaze` is the smallest example):

1. Write `data.py` on a `DataFolder` (from `benchmarks/data.py`), then `suite.py`, and the other
   files as you need them.
2. Define `PROVIDER`, a `SuiteProvider`, in `__init__.py`. That type and `Suite` are in
   `episodes/suite.py`, with examples. Import your suite only in the provider's `load`, because
   listing the suites, or detecting a trace's format, imports every benchmark's `__init__`.
3. Add a line to `SUITES` in `suites/__init__.py`. If it has a download, a reader or an exporter,
   add those to `DOWNLOADS` below, `READERS` in `traces/loader.py`, and `EXPORTERS` in
   `traces/export.py`.
4. Test `scoring.py` against results that upstream recorded, and add a page to `docs/benchmarks/`.

"Upstream" is the benchmark's own repository. Its tool names, formats and options stay in the
benchmark's folder. What the five share is here: `download`, `data` and `grades`.
"""

from typing import TYPE_CHECKING

from misstep.core.plugins import Registry

if TYPE_CHECKING:
    from misstep.benchmarks.download import Download

# What `misstep fetch` takes.
DOWNLOADS: Registry["Download"] = Registry(
    "downloads",
    {
        "tau2": "misstep.benchmarks.tau2.data:DOWNLOAD",
        "traject": "misstep.benchmarks.traject.data:DOWNLOAD",
        "vakra": "misstep.benchmarks.vakra.data:DOWNLOAD",
    },
)
