"""The domains' records and tools.

Tool names, result formats and error strings are τ²-bench's interface, and so are its quirks.
Arguments arrive unchecked, whatever their annotations say: the annotations only describe the tools.
"""

from misstep.benchmarks.tau2.domains import airline, mock, retail, telecom

DOMAINS = {
    "retail": retail.DOMAIN,
    "airline": airline.DOMAIN,
    "telecom": telecom.DOMAIN,
    "telecom-workflow": telecom.DOMAIN,
    "mock": mock.DOMAIN,
}
