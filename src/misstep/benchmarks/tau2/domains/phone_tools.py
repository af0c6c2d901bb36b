"""The telecom customer's tools, and the set-up functions and assertions for their phone."""

from collections.abc import Callable
from typing import Any

from misstep.benchmarks.tau2.domains import phone
from misstep.benchmarks.tau2.domains.telecom_records import NETWORK_MODES, PERMISSIONS, APNSettings
from misstep.benchmarks.tau2.domains.toolkit import Toolkit
from misstep.core.state import State
from misstep.core.values import Json, brief

_SIM_REPORTS = {
    "active": "Your SIM card is active and working.",
    "missing": "No SIM card detected in the phone.",
    "locked_pin": "The SIM card is locked with a PIN code.",
    "locked_puk": "The SIM card is locked with a PUK code.",
}

user = Toolkit("TelecomUserTools")


def _on_off(value: object) -> str:
    return "ON" if value else "OFF"


def _yes_no(value: object) -> str:
    return "Yes" if value else "No"


def _with_status_bar(db: State, report: str) -> str:
    return f"{report}\n{phone.status_bar(db)}"


def _toggle(db: State, setting: str, label: str) -> str:
    value = db["device"][setting] = not db["device"][setting]
    return f"{label} is now {_on_off(value)}."


def _after_search(db: State, report: str) -> str:
    phone.search_network(db)
    return _with_status_bar(db, report)


def _network_mode(db: State) -> str:
    """Return the preferred mode. Upstream stores a value that is not text, and fails to show it."""
    if not isinstance(mode := db["device"]["network_mode_preference"], str):
        raise TypeError(f"should be a string, not {brief(mode, 60)}")
    return mode


def _granted_permissions(db: State, app_name: Json) -> list[str] | None:
    app = db["device"]["app_statuses"].get(app_name)
    return None if app is None else [name for name in PERMISSIONS if app["permissions"][name]]


@user.add("read")
def check_status_bar(db: State) -> str:
    """Read the icons at the top of your screen: signal, network, data, Wi-Fi and battery."""
    return phone.status_bar(db)


@user.add("read")
def check_network_status(db: State) -> str:
    """Open the network overview: airplane mode, SIM, signal, mobile data, roaming and Wi-Fi."""
    device = db["device"]
    lines = [
        f"Airplane Mode: {_on_off(device['airplane_mode'])}",
        f"SIM Card Status: {phone.sim_status(device)}",
        f"Cellular Connection: {device['network_connection_status']}",
        f"Cellular Signal: {device['network_signal_strength']}",
        f"Cellular Network Type: {device['network_technology_connected']}",
        f"Mobile Data Enabled: {_yes_no(device['data_enabled'])}",
        f"Data Roaming Enabled: {_yes_no(device['roaming_enabled'])}",
        f"Wi-Fi Radio: {_on_off(device['wifi_enabled'])}",
        f"Wi-Fi Connected: {_yes_no(device['wifi_connected'])}",
    ]
    if device["wifi_connected"]:
        lines.append(f"Connected Wi-Fi Network: {device['wifi_ssid']}")
    return "\n".join(lines)


@user.add("read")
def check_network_mode_preference(db: State) -> str:
    """See which kind of mobile network your phone prefers."""
    return f"Network Mode Preference: {_network_mode(db)}"


@user.add("write")
def set_network_mode_preference(db: State, mode: str) -> str:
    """Choose the kind of mobile network: 4g_5g_preferred, 4g_only, 3g_only or 2g_only."""
    if mode in NETWORK_MODES or not isinstance(mode, str):  # upstream stores what is not text
        db["device"]["network_mode_preference"] = mode
        phone.search_network(db)
        if mode is not None:
            return _with_status_bar(db, f"Preferred Network Mode set to: {_network_mode(db)}")
    advice = f"Please use one of: {', '.join(NETWORK_MODES)}"
    return _with_status_bar(
        db, f"Failed to set network mode: '{mode}' is not a valid option. {advice}"
    )


@user.add("read")
def run_speed_test(db: State) -> str:
    """Measure how fast your mobile data is."""
    if (megabits := phone.speed(db)) is None:
        return "Speed test failed: No Connection."
    label, advice = phone.rating(megabits)
    return f"Speed Test Result: {megabits:.2f} Mbps ({label}). {advice}"


@user.add("write")
def toggle_airplane_mode(db: State) -> str:
    """Switch airplane mode on or off. While it is on, nothing connects."""
    report, device = _toggle(db, "airplane_mode", "Airplane Mode"), db["device"]
    if device["airplane_mode"] or device["wifi_enabled"]:
        phone.drop_wifi(device)
    if device["airplane_mode"] and device["vpn_connected"]:
        device.update(vpn_connected=False, vpn_details=None)
    return _after_search(db, report)


@user.add("read")
def check_sim_status(db: State) -> str:
    """See whether your SIM card is working, missing or locked."""
    return _SIM_REPORTS[phone.sim_status(db["device"])]


@user.add("write")
def reseat_sim_card(db: State) -> str:
    """Take your SIM card out and put it back."""
    db["device"]["sim_card_missing"] = False
    return _after_search(db, "SIM card re-seated successfully.")


@user.add("write")
def toggle_data(db: State) -> str:
    """Switch mobile data on or off."""
    return _after_search(db, _toggle(db, "data_enabled", "Mobile Data"))


@user.add("write")
def toggle_roaming(db: State) -> str:
    """Switch data roaming on or off. You need it to use data abroad."""
    return _after_search(db, _toggle(db, "roaming_enabled", "Data Roaming"))


@user.add("read")
def check_data_restriction_status(db: State) -> str:
    """See whether Data Saver is on."""
    on = db["device"]["data_saver_mode"]
    return "Data Saver mode is ON (limits data usage)." if on else "Data Saver mode is OFF."


@user.add("write")
def toggle_data_saver_mode(db: State) -> str:
    """Switch Data Saver on or off. It slows data down."""
    return _with_status_bar(db, _toggle(db, "data_saver_mode", "Data Saver Mode"))


@user.add("read")
def check_apn_settings(db: State) -> str:
    """See the access point (APN) settings that data and picture messages use."""
    apn = db["device"]["active_apn_settings"]
    return (
        f"Current APN Name: {apn['apn_name']}\n"
        f"MMSC URL (for picture messages): {apn['mmsc_url'] or 'Not Set'}\n"
        "(These are technical settings, usually best left unchanged.)"
    )


@user.add("write")
def set_apn_settings(db: State, apn_settings: dict[str, Any]) -> str:
    """Enter access point (APN) settings by hand.

    Args:
        apn_settings: Any of apn_name, reset_at_reboot, mms_apn, mmsc_url, mms_proxy and mms_port.
    """
    # Upstream stores what is not an object, and then fails to read its name.
    apn = APNSettings.parse(apn_settings) if isinstance(apn_settings, dict) else apn_settings
    db["device"]["active_apn_settings"] = apn
    return _after_search(db, f"APN settings set to: {apn['apn_name']}")


@user.add("write")
def reset_apn_settings(db: State) -> str:
    """Have the access point (APN) settings go back to their defaults."""
    db["device"]["active_apn_settings"]["reset_at_reboot"] = True
    return _after_search(db, "APN settings will reset at reboot.")


@user.add("read")
def check_wifi_status(db: State) -> str:
    """See whether Wi-Fi is on, and what it is connected to."""
    device = db["device"]
    if not device["wifi_enabled"]:
        return "Wi-Fi is turned OFF."
    if not device["wifi_connected"]:
        return "Wi-Fi is ON but not connected to any network."
    ssid, signal = device["wifi_ssid"], device["wifi_signal_strength"]
    return f"Wi-Fi is ON and connected to '{ssid}'. Signal strength: {signal}."


@user.add("write")
def toggle_wifi(db: State) -> str:
    """Switch Wi-Fi on or off."""
    if db["device"]["airplane_mode"]:
        return _with_status_bar(db, "Cannot change Wi-Fi settings while Airplane Mode is ON.")
    report = _toggle(db, "wifi_enabled", "Wi-Fi")
    if not db["device"]["wifi_enabled"]:
        phone.drop_wifi(db["device"])
    return _with_status_bar(db, report)


@user.add("read")
def check_wifi_calling_status(db: State) -> str:
    """See whether Wi-Fi Calling is on."""
    return f"Wi-Fi Calling is currently turned {_on_off(db['device']['wifi_calling_enabled'])}."


@user.add("write")
def toggle_wifi_calling(db: State) -> str:
    """Switch Wi-Fi Calling on or off."""
    return _with_status_bar(db, _toggle(db, "wifi_calling_enabled", "Wi-Fi Calling"))


@user.add("read")
def check_vpn_status(db: State) -> str:
    """See whether a VPN is connected, and how well its server performs."""
    device = db["device"]
    if not device["vpn_connected"]:
        idle = "VPN is turned ON in settings, but currently not connected."
        return idle if device["vpn_enabled_setting"] else "VPN is turned OFF."
    if not (vpn := device["vpn_details"]):
        return "VPN is ON and connected (no specific details available)."
    level = vpn["server_performance"]
    return (
        f"VPN is ON and connected. Details: {{'server_address': {vpn['server_address']!r}, "
        f"'protocol': {vpn['protocol']!r}, "
        f"'server_performance': <PerformanceLevel.{level.upper()}: {level!r}>}}"
    )


@user.add("write")
def connect_vpn(db: State) -> str:
    """Connect your VPN."""
    if db["device"]["vpn_connected"]:
        return "VPN already connected."
    level = "poor" if db.get(phone.SLOW_VPN) else "excellent"
    details = {"server_address": "192.168.1.1", "protocol": "OpenVPN", "server_performance": level}
    db["device"].update(vpn_connected=True, vpn_details=details)
    return _with_status_bar(db, "VPN connected successfully.")


@user.add("write")
def disconnect_vpn(db: State) -> str:
    """Disconnect your VPN."""
    if not db["device"]["vpn_connected"]:
        return _with_status_bar(db, "No active VPN connection to disconnect.")
    db["device"].update(vpn_connected=False, vpn_details=None)
    return _with_status_bar(db, "VPN disconnected successfully.")


@user.add("read")
def check_installed_apps(db: State) -> str:
    """List the apps on your phone."""
    names = ", ".join(db["device"]["app_statuses"])
    return f"The following apps are installed on the phone: {names}"


@user.add("read")
def check_app_status(db: State, app_name: str) -> str:
    """Open an app's page in the settings."""
    if (granted := _granted_permissions(db, app_name)) is None:
        return f"App '{app_name}' not found on this phone."
    heading = "Permissions Granted:" if granted else "Permissions: None granted."
    return "\n   - ".join([f"Status for App: {app_name}\n - {heading}", *granted])


@user.add("read")
def check_app_permissions(db: State, app_name: str) -> str:
    """See what an app is allowed to use."""
    if (granted := _granted_permissions(db, app_name)) is None:
        return f"App '{app_name}' not found on this phone."
    if not granted:
        return f"App '{app_name}' currently has no permissions granted."
    return f"App '{app_name}' has permission for: {', '.join(granted)}."


@user.add("write")
def grant_app_permission(db: State, app_name: str, permission: str) -> str:
    """Allow an app to use one of sms, storage, phone or network."""
    app, permission = db["device"]["app_statuses"].get(app_name), permission.lower()
    if app is None:
        return _with_status_bar(db, f"Error. App '{app_name}' not found. Cannot grant permission.")
    if permission not in PERMISSIONS:
        problem = f"Permission '{permission}' not tracked for app '{app_name}'"
        return _with_status_bar(db, f"Error. {problem}, available permissions: {list(PERMISSIONS)}")
    app["permissions"][permission] = True
    return _with_status_bar(db, f"Success. Permission '{permission}' granted to app '{app_name}'.")


@user.add("read")
def can_send_mms(db: State) -> str:
    """Try sending a picture message (MMS)."""
    return f"Your messaging app {'can' if phone.mms_works(db) else 'cannot'} send MMS messages."


@user.add("write")
def reboot_device(db: State) -> str:
    """Restart your phone."""
    report = "Restarting network services..."
    if db["device"]["active_apn_settings"]["reset_at_reboot"]:
        db["device"]["active_apn_settings"] = APNSettings.parse({})
        report = f"Resetting APN settings...\n{report}"
    return _after_search(db, report)


@user.add("read")
def check_payment_request(db: State) -> str:
    """See whether the carrier has asked you to pay a bill."""
    if not (request := db["surroundings"]["payment_request"]):
        return "No payment request has been made."
    bill_id, amount = request["bill_id"], request["amount_due"]
    return f"You have a payment request for bill {bill_id} of {amount} USD."


@user.add("write")
def make_payment(db: State) -> str:
    """Pay the bill that the carrier has asked you to pay."""
    if not (request := db["surroundings"]["payment_request"]):
        return "You do not have a payment request."
    request["paid"] = True
    return f"Payment of {request['amount_due']} USD has been made for bill {request['bill_id']}."


def _add_switch(name: str, toggle: Callable[[State], str], setting: str, wanted: bool) -> None:
    def switch(db: State) -> None:
        toggle(db)  # its side effects happen even if the setting was already right
        if db["device"][setting] != wanted:
            toggle(db)

    switch.__name__ = name
    user.add("setup")(switch)


def _add_assertion(name: str, read: Callable[[State], Json]) -> None:
    def holds(db: State, expected_status: Json) -> Json:
        return read(db) == expected_status

    holds.__name__ = name
    user.add("assertion")(holds)


_add_switch("turn_airplane_mode_on", toggle_airplane_mode, "airplane_mode", True)
_add_switch("turn_airplane_mode_off", toggle_airplane_mode, "airplane_mode", False)
_add_switch("turn_roaming_on", toggle_roaming, "roaming_enabled", True)
_add_switch("turn_roaming_off", toggle_roaming, "roaming_enabled", False)
_add_switch("turn_data_saver_mode_on", toggle_data_saver_mode, "data_saver_mode", True)
_add_switch("turn_data_saver_mode_off", toggle_data_saver_mode, "data_saver_mode", False)
_add_switch("turn_data_off", toggle_data, "data_enabled", False)

_add_assertion("assert_airplane_mode_status", lambda db: db["device"]["airplane_mode"])
_add_assertion("assert_mobile_roaming_status", lambda db: db["device"]["roaming_enabled"])
_add_assertion("assert_mobile_data_saver_mode_status", lambda db: db["device"]["data_saver_mode"])
_add_assertion("assert_service_status", lambda db: db["device"]["network_connection_status"])
_add_assertion("assert_mobile_data_status", phone.data_works)
_add_assertion("assert_can_send_mms", phone.mms_works)
_add_assertion(
    "assert_mobile_data_usage_exceeded", lambda db: db["surroundings"]["mobile_data_usage_exceeded"]
)


@user.add("assertion")
def assert_internet_speed(
    db: State, expected_speed: float, expected_desc: str | None = None
) -> bool:
    megabits = phone.speed(db)
    label = phone.rating(megabits)[0].lower()
    fast_enough = (megabits or 0) >= expected_speed
    return fast_enough and (expected_desc is None or label == expected_desc.lower())


@user.add("assertion")
def assert_internet_not_excellent(db: State) -> bool:
    return phone.rating(phone.speed(db))[0] != "Excellent"


@user.add("setup")
def set_user_info(db: State, name: str, phone_number: str) -> None:
    db["surroundings"].update(name=name, phone_number=phone_number)


@user.add("setup")
def set_user_location(db: State, abroad: bool) -> None:
    db["surroundings"]["is_abroad"] = abroad


@user.add("setup")
def turn_data_on(db: State) -> None:
    db["device"]["data_enabled"] = True


@user.add("setup")
def unseat_sim_card(db: State) -> None:
    db["device"]["sim_card_missing"] = True
    phone.search_network(db)


@user.add("setup")
def lock_sim_card(db: State, mode: str) -> None:
    if mode in ("pin", "puk"):
        db["device"]["sim_card_status"] = f"locked_{mode}"
    phone.search_network(db)


@user.add("setup")
def break_apn_settings(db: State) -> None:
    db["device"]["active_apn_settings"]["apn_name"] = "broken"
    phone.search_network(db)


@user.add("setup")
def break_apn_mms_setting(db: State) -> None:
    db["device"]["active_apn_settings"]["mmsc_url"] = None


@user.add("setup")
def set_wifi_calling(db: State, enabled: bool, mms_over_wifi: bool | None = None) -> None:
    db["device"]["wifi_calling_enabled"] = enabled
    if mms_over_wifi is not None:
        db["device"]["wifi_calling_mms_over_wifi"] = mms_over_wifi


@user.add("setup")
def break_vpn(db: State) -> None:
    connect_vpn(db)
    db["device"]["vpn_details"]["server_performance"] = "poor"
    db[phone.SLOW_VPN] = True


@user.add("setup")
def remove_app_permission(db: State, app_name: str, permission: str) -> None:
    app, permission = db["device"]["app_statuses"].get(app_name), permission.lower()
    if app and permission in PERMISSIONS:
        app["permissions"][permission] = False


@user.add("setup")
def simulate_network_search(db: State) -> None:
    phone.search_network(db)
