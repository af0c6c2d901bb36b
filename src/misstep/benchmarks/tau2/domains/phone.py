"""The telecom customer's phone: its connection, its speed and its status bar."""

from misstep.core.state import State
from misstep.core.values import Json

# The state's key for a VPN server that a task has made slow. It is never compared.
SLOW_VPN = "slow_vpn"

_MEGABITS = {"2G": (0.1, 0.4), "3G": (1, 5), "4G": (10, 100), "5G": (50, 500), "none": (0, 0)}
_SIGNAL_SHARE = {"poor": 0.2, "fair": 0.5, "good": 0.8, "excellent": 1.0}
_SIGNAL_ICONS = {
    "none": "📵 No Signal",
    "poor": "📶¹ Poor",
    "fair": "📶² Fair",
    "good": "📶³ Good",
    "excellent": "📶⁴ Excellent",
}
_RATINGS = (
    (1, "Very Poor", "Connection is very slow. Basic web browsing might be difficult."),
    (5, "Poor", "Connection is slow. Web browsing may be sluggish, streaming difficult."),
    (25, "Fair", "Connection is okay for web browsing and some standard definition streaming."),
    (100, "Good", "Connection is good for most activities, including HD streaming."),
)


def sim_status(device: Json) -> Json:
    return "missing" if device["sim_card_missing"] else device["sim_card_status"]


def search_network(db: State) -> None:
    """Look for a network, and update the connection. Nothing else changes it."""
    device, around = db["device"], db["surroundings"]
    if sim_status(device) != "active" or device["airplane_mode"]:
        _connect(device, "no_service", "none", "none")
    else:
        signals = around["signal_strength"]
        technology = _technology(device["network_mode_preference"], signals)
        _connect(device, "connected", technology, signals.get(technology, "none"))
    # Settings that are not an object fail here, and what is done above stays.
    if device["active_apn_settings"]["apn_name"] == "broken" or not around["line_active"]:
        _connect(device, "no_service", "none", "none")


def _technology(preference: Json, signals: Json) -> str:
    if preference == "4g_5g_preferred" and signals.get("5G", "none") != "none":
        return "5G"
    return preference[:2].upper() if preference in ("2g_only", "3g_only") else "4G"


def _connect(device: Json, status: str, technology: str, signal: str) -> None:
    device["network_connection_status"] = status
    device["network_technology_connected"] = technology
    device["network_signal_strength"] = signal


def data_works(db: State) -> bool:
    device, around = db["device"], db["surroundings"]
    return bool(
        not device["airplane_mode"]
        and device["network_signal_strength"] != "none"
        and device["network_connection_status"] != "no_service"
        and (not around["is_abroad"] or (device["roaming_enabled"] and around["roaming_allowed"]))
        and device["data_enabled"]
        and not around["mobile_data_usage_exceeded"]
    )


def mms_works(db: State) -> bool:
    device = db["device"]
    app = device["app_statuses"].get("messaging")
    return bool(
        data_works(db)
        and device["network_technology_connected"] != "2G"
        and not (device["wifi_calling_enabled"] and device["wifi_calling_mms_over_wifi"])
        and device["active_apn_settings"]["mmsc_url"] is not None
        and app
        and app["permissions"]["storage"]
        and app["permissions"]["sms"]
    )


def speed(db: State) -> float | None:
    """Return the data speed in megabits a second; None without a connection."""
    if not data_works(db):
        return None
    device = db["device"]
    vpn = device["vpn_connected"] and device["vpn_details"]
    factor = 0.1 if vpn and vpn["server_performance"] == "poor" else 1.0
    if device["data_saver_mode"]:
        factor *= 0.2
    low, high = _MEGABITS[device["network_technology_connected"]]
    return round((low + high) / 2 * _SIGNAL_SHARE[device["network_signal_strength"]] * factor, 2)


def rating(megabits: float | None) -> tuple[str, str]:
    """Return a speed's label and advice."""
    if megabits is None:
        return "No Connection", ""
    slower = ((label, advice) for below, label, advice in _RATINGS if megabits < below)
    return next(slower, ("Excellent", "Connection is very fast."))


def drop_wifi(device: Json) -> None:
    device.update(wifi_connected=False, wifi_ssid=None, wifi_signal_strength="none")


def status_bar(db: State) -> str:
    device = db["device"]
    parts = ["✈️ Airplane Mode"] if device["airplane_mode"] else _cellular_icons(device)
    if device["wifi_enabled"] and device["wifi_connected"]:
        ssid = device["wifi_ssid"]
        parts.append(f"📡 Connected to {ssid}" if ssid else "📡 Enabled")
    if device["vpn_connected"]:
        parts.append("🔒 VPN Connected")
    return "Status Bar: " + " | ".join([*parts, f"🔋 {device['battery_level']}%"])


def _cellular_icons(device: Json) -> list[str]:
    technology = device["network_technology_connected"]
    icons = [_SIGNAL_ICONS[device["network_signal_strength"]]]
    if technology != "none":
        icons.append(technology)
    if technology == "none" or not device["data_enabled"]:
        return [*icons, "📵 Data Disabled"]
    return [*icons, "📱 Data Enabled", *(["🔽 Data Saver"] if device["data_saver_mode"] else [])]
