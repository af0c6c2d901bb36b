"""The pinned files of τ²-bench 1.0.1."""

from collections.abc import Sequence

from misstep.benchmarks.tau2.extraction import derive_wording
from misstep.core.errors import InputError, unknown
from misstep.suites.downloads import Download, Options, RemoteFile

COMMIT = "a2c024725189473d2d7cea3a5cfdbcc67478e41f"
DOMAIN_FOLDER = "data/tau2/domains"
PARTS = ("retail", "airline", "telecom", "mock")

# Each path, with its size and SHA-256. The source files are fetched for their wording alone.
_PINS = """
LICENSE 1072
    e67c5aa0074dfcaefd3c3a1aedb94cb539234aecd15d5a972574e3200e6252fe
data/tau2/domains/airline/db.json 7042725
    1af9fea6e03ca7ca15a22bb3fcaf3e351393e3fc9070b6777947da8996f7531b
data/tau2/domains/airline/policy.md 7676
    10dc0525421521208be39cee235bba84a16e2bcba9899eb93d92cd81d2f62fc4
data/tau2/domains/airline/split_tasks.json 1443
    b22ced4d9a9850ac9aea31c53bdcb6d6009058140bd9acc7db37c1d36222ba8b
data/tau2/domains/airline/tasks.json 155528
    ccd8ba737b4cc371415af70151187788f728d6108d0916e73bb4317b40542052
data/tau2/domains/mock/db.json 281
    8661f80b4c693bb15ef2fe6781d24a5765240d61fc74387c770133953f9113ea
data/tau2/domains/mock/policy.md 278
    50ccbefac7c9ba77ce54131d61cfc6882f74b88ace66771115f9d867ec098203
data/tau2/domains/mock/policy_solo.md 224
    2608375977bdeedd9cf34ab437b213403c8e97e9929d5094338355a994ac0c86
data/tau2/domains/mock/split_tasks.json 416
    613c3298e6fd3cf03f71f848ecee519068eb4df54a1ceb28596f5aa443ee6581
data/tau2/domains/mock/tasks.json 14134
    0d8bcd14798bf2e6e082432147f62570c57b0897b4e4e388c95bb02ecbe5d8cf
data/tau2/domains/mock/user_db.json 203
    78d424b5177e430b7f483787a956ad3a6a0880e8e5b312be8e373b15c876d51f
data/tau2/domains/retail/db.json 2811616
    413a65160adbdb5fde0ffc0015c49b6d70250b10c18128de169b597af7766765
data/tau2/domains/retail/policy.md 6699
    2c9652afbce57d6e087768d37cda64d31c53d50b3e3225cfdb791bac66466467
data/tau2/domains/retail/split_tasks.json 3263
    ed0580ec52575b63fbf76568af42490da6ee7783ecb4aa81af46961291358f20
data/tau2/domains/retail/tasks.json 345982
    8e03ebce7901bd6218e7a7dc3105faa9324091a68058f7fe61c65262868812e8
data/tau2/domains/telecom/db.toml 9628
    562d647ef9d7df8df91eafd8ee76036e707c8f9e32aaedc4a7fde06975aea2c0
data/tau2/domains/telecom/main_policy.md 5699
    95943844a0cf11fdf0e2842b483b81d9f9338aa53235712ed131db075d086ed7
data/tau2/domains/telecom/main_policy_solo.md 5200
    781296ae5419169cb64aac0c4fa2aa6129c78f3c1592f64abd80df6fbabb7042
data/tau2/domains/telecom/split_tasks.json 356149
    605b488bb9a6acb3c7f4505240a855fdc8681d09aadb16a8f38b2efcfc5c3aec
data/tau2/domains/telecom/tasks.json 13977063
    37e562e1ae3242577407e1303b1548bc64e7ea68e37d36173e6747990ceaf8a4
data/tau2/domains/telecom/tech_support_manual.md 17589
    015a3ee49ec8c199c5e1a059c922081937b92cf3a5ea74fedbc4357816f389ba
data/tau2/domains/telecom/tech_support_workflow.md 16390
    64f3ccd13875d14f358b21b9af221dab09e0e7bf5690d0e4322fb91855a43a4d
data/tau2/domains/telecom/tech_support_workflow_solo.md 15470
    b174d1f9705b5d7df49468daf99560a5633f86d23e10499a1166a7753706a412
data/tau2/domains/telecom/user_db.toml 933
    4886107ea0c16f8e16d74bef91cfb557de61822afe9361f5a9b241806aea2e4c
data/tau2/user_simulator/simulation_guidelines.md 1449
    740a29dfa64d7bc08eea3bf7493575b914a63f744acbaf7f199ee07eddaf72d3
data/tau2/user_simulator/simulation_guidelines_tools.md 2747
    cbf3d8a4d8642fd04e559862f1afef55d7dd4e6a7e727ca49e239023c599de0c
src/tau2/agent/llm_agent.py 18019
    d13412ff502859f0ef0492af0128f1b2666be32640057ba8e076d2602af084d8
src/tau2/domains/airline/data_model.py 10402
    a8083e2f590e4b9b66a65d7cd50b7a0247e4fa33d6961aaeb02e4d92488b3cff
src/tau2/domains/airline/tools.py 28123
    3987f21c286314cb48764f97052934ff4fd60e27a0b2e4a43423911adf8eaa26
src/tau2/domains/mock/data_model.py 1089
    12f8be77d805d8d332291d6f0b3283d30ff0581c15d887ab5a1f37f8a9f395aa
src/tau2/domains/mock/tools.py 3806
    926b077132c8eabd2bbae8173dbed299eea7fcd4a78c74c3986766626a24b928
src/tau2/domains/mock/user_tools.py 2286
    75a8e33dca3b358b2fab08786922aa142d03e053bc02c69c0d292af325a3131f
src/tau2/domains/retail/tools.py 29202
    34f4fe9702d36f0dd4697700fbcd63d0cf5386e6eb8e7499aaa336243bad8750
src/tau2/domains/telecom/tools.py 26442
    388552434d1b8225e33e7958bdb6efccfe92b49e11d1838568d9b559514e9d01
src/tau2/domains/telecom/user_data_model.py 15172
    27be0006694e9a740dd378f42099d6d1afecbd445f7906aedcd1f800087377c2
src/tau2/domains/telecom/user_tools.py 48531
    03fa751eeea3734313a3f5274223d42750fd5c1a28f2624265a678f271ac309d
src/tau2/evaluator/evaluator_nl_assertions.py 8843
    cb6b3758cdceb02a726732b4ee1af618affcc08f8ab84b44f060146b8f3ad90a
src/tau2/orchestrator/orchestrator.py 40736
    ff6c2631a02b68a3341b1ca3d9a6122bb43ab872ee6acc960379c78015eca420
src/tau2/user/user_simulator.py 9350
    bfe1defe73bce25450b2be697c249d6cec2f3ba25a70e32e2452ba75a53a630c
"""

_lines = iter(_PINS.split())
FILES = {
    path: RemoteFile(path, int(size), sha256)
    for path, size, sha256 in zip(_lines, _lines, _lines, strict=True)
}


def _files(options: Options) -> Sequence[RemoteFile]:
    domain = options.get("domain", "").removesuffix("-workflow")
    if domain and domain not in PARTS:
        raise InputError(unknown("domain", domain, PARTS))
    others = tuple(f"{DOMAIN_FOLDER}/{part}/" for part in PARTS if domain and part != domain)
    return [file for path, file in FILES.items() if not path.startswith(others)]


DOWNLOAD = Download(
    "tau2",
    "τ²-bench 1.0.1, © 2025 Sierra Research, under the MIT licence (see LICENSE in the folder).",
    f"https://raw.githubusercontent.com/sierra-research/tau2-bench/{COMMIT}/",
    _files,
    options=("domain",),
    finish=derive_wording,
)
