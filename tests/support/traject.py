"""A tiny data folder in TRAJECT-Bench's layout."""

import json
from pathlib import Path

FORECAST, OUTLOOK, BY_POINT = "Sky: Forecast {city}", "Cloud 9: /outlook", "Sky: Point forecast"
TIDES, LYRICS, CHART = "Coast: Tides", "Verse: Lyrics", "Hits: Chart"


def row(name, domain, description, required=(), optional=()):
    def parameters(names):
        kinds = {"days": "NUMBER", "lat": "NUMBER", "explicit": "BOOLEAN"}
        return [{"name": n, "type": kinds.get(n, "STRING"), "default": ""} for n in names]

    provider, _, api = name.partition(": ")
    return {
        "tool name": name,
        "parent tool name": provider,
        "API name": api,
        "domain name": domain,
        "tool description": description,
        "required_parameters": parameters(required),
        "optional_parameters": parameters(optional),
    }


def gold(name, output, optional=(), spelling=" ", **required):
    def listed(args):
        return [{"name": key, "value": value} for key, value in dict(args).items()]

    return {
        "tool name": name,
        f"required{spelling}parameters": listed(required),
        f"optional{spelling}parameters": listed(optional),
        "executed_output": output,
    }


WEATHER = [
    row(FORECAST, "Weather", "The daily weather forecast for a city.", ["city"], ["days"]),
    row(OUTLOOK, "Weather", "A daily weather forecast for any city.", ["city"], ["days"]),
    row(BY_POINT, "Weather", "The daily weather forecast at a latitude.", ["lat"]),
    row(TIDES, "Weather", "Times of high water in a harbour.", ["port"]),
]
MUSIC = [
    row(LYRICS, "Music", "The words of a song.", ["title"], ["explicit"]),
    row(CHART, "Music", "This week's best-selling records."),
]
OSLO = gold(FORECAST, "{'rain': True}", {"days": "3"}, city="Oslo")
BERGEN = gold(TIDES, "high at 6", port="Bergen")
PARALLEL = {
    "Weather": [
        ("Get the Sky forecast for Oslo, then the tides at Bergen.", [OSLO, BERGEN]),
        ("Forecast Rome.", [gold(FORECAST, "sunny", city="Rome")]),
    ],
    "Music": [
        ("The lyrics of Yesterday.", [gold(LYRICS, "…", {"explicit": "false"}, title="Yesterday")]),
        ("Play it.", [gold("Gone: Play", "playing")]),
    ],
}
CHAIN = [gold(TIDES, "first", spelling="_", port="Hull"), OSLO, gold(TIDES, "second", port="Hull")]


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(data), encoding="utf-8")


def write_data(folder="data"):
    root = Path(folder, "public_data")
    write(root / "tools/Weather_tool.json", [*WEATHER, WEATHER[0], MUSIC[1]])
    write(root / "tools/Music_tool.json", [*MUSIC, WEATHER[3]])
    for domain, tasks in PARALLEL.items():
        for wording, lead in (("simple", ""), ("hard", "Hmm. ")):
            common = {"trajectory_type": "parallel", "final_answer": "Take a coat."}
            entries = [{"query": lead + q, "tool list": calls, **common} for q, calls in tasks]
            write(root / f"parallel/{domain}/{wording}_ver.json", entries)
    chain = {"query": "Tides, weather, tides.", "final_answer": {"answer": "Sail.", "reason": ""}}
    write(root / "sequential/Weather/traj_query.json", [{**chain, "tool list": CHAIN}])
    write(root / "sequential/Weather/simple_ver.json", [{**chain, "tool_list": CHAIN}])
    return root
