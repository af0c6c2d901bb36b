"""How a telecom task breaks the phone, and how it checks that the phone is mended."""

from collections.abc import Callable

from misstep.benchmarks.tau2.domains import phone, phone_tools
from misstep.benchmarks.tau2.domains.telecom_records import PERMISSIONS
from misstep.core.state import State
from misstep.core.values import Json

user = phone_tools.user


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


_add_switch("turn_airplane_mode_on", phone_tools.toggle_airplane_mode, "airplane_mode", True)
_add_switch("turn_airplane_mode_off", phone_tools.toggle_airplane_mode, "airplane_mode", False)
_add_switch("turn_roaming_on", phone_tools.toggle_roaming, "roaming_enabled", True)
_add_switch("turn_roaming_off", phone_tools.toggle_roaming, "roaming_enabled", False)
_add_switch("turn_data_saver_mode_on", phone_tools.toggle_data_saver_mode, "data_saver_mode", True)
_add_switch(
    "turn_data_saver_mode_off", phone_tools.toggle_data_saver_mode, "data_saver_mode", False
)
_add_switch("turn_data_off", phone_tools.toggle_data, "data_enabled", False)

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
    phone.search(db)


@user.add("setup")
def lock_sim_card(db: State, mode: str) -> None:
    if mode in ("pin", "puk"):
        db["device"]["sim_card_status"] = f"locked_{mode}"
    phone.search(db)


@user.add("setup")
def break_apn_settings(db: State) -> None:
    db["device"]["active_apn_settings"]["apn_name"] = "broken"
    phone.search(db)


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
    phone_tools.connect_vpn(db)
    db["device"]["vpn_details"]["server_performance"] = "poor"
    db[phone.SLOW_VPN] = True


@user.add("setup")
def remove_app_permission(db: State, app_name: str, permission: str) -> None:
    app, permission = db["device"]["app_statuses"].get(app_name), permission.lower()
    if app and permission in PERMISSIONS:
        app["permissions"][permission] = False


@user.add("setup")
def simulate_network_search(db: State) -> None:
    phone.search(db)
