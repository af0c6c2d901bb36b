"""The telecom domain's records: the carrier's, and the customer's phone."""

from misstep.benchmarks.tau2.domains.shapes import (
    Default,
    choice,
    closed_record,
    flag,
    list_of,
    map_of,
    moment,
    nullable,
    real,
    text,
    texts,
    whole,
)

KEYS = {
    "plans": "plan_id",
    "customers": "customer_id",
    "lines": "line_id",
    "bills": "bill_id",
    "devices": "device_id",
}
PERMISSIONS = ("sms", "storage", "phone", "network")
NETWORK_MODES = ("4g_5g_preferred", "4g_only", "3g_only", "2g_only")

_OFF, _ON, _ZERO = Default(flag, False), Default(flag, True), Default(real, 0.0)
_DAY = nullable(moment)

_PLAN = closed_record(
    "Plan",
    **texts("plan_id", "name"),
    data_limit_gb=real,
    price_per_month=real,
    data_refueling_price_per_gb=real,
)
_DEVICE = closed_record(
    "Device",
    **texts("device_id", "device_type", "model"),
    imei=nullable(text),
    is_esim_capable=flag,
    activated=_OFF,
    activation_date=_DAY,
    last_esim_transfer_date=_DAY,
)
_LINE = closed_record(
    "Line",
    **texts("line_id", "phone_number", "status", "plan_id"),
    device_id=nullable(text),
    data_used_gb=_ZERO,
    data_refueling_gb=_ZERO,
    roaming_enabled=_OFF,
    contract_end_date=_DAY,
    last_plan_change_date=_DAY,
    last_sim_replacement_date=_DAY,
    suspension_start_date=_DAY,
)
BILL_ITEM = closed_record("LineItem", description=text, amount=real, date=moment, item_type=text)
BILL = closed_record(
    "Bill",
    **texts("bill_id", "customer_id"),
    period_start=moment,
    period_end=moment,
    issue_date=moment,
    total_due=real,
    due_date=moment,
    line_items=Default(list_of(BILL_ITEM), []),
    status=text,
)
_METHOD = closed_record(
    "Method", **texts("method_type", "account_number_last_4", "expiration_date")
)
_CUSTOMER = closed_record(
    "Customer",
    **texts("customer_id", "full_name", "date_of_birth", "email", "phone_number"),
    address=closed_record("Address", **texts("street", "city", "state", "zip_code")),
    account_status=text,
    payment_methods=Default(list_of(_METHOD), []),
    line_ids=Default(list_of(text), []),
    bill_ids=Default(list_of(text), []),
    created_at=moment,
    last_extension_date=_DAY,
    goodwill_credit_used_this_year=_ZERO,
)
CARRIER = closed_record(
    "TelecomDB",
    plans=list_of(_PLAN),
    customers=list_of(_CUSTOMER),
    lines=list_of(_LINE),
    bills=list_of(BILL),
    devices=list_of(_DEVICE),
)

APN = closed_record(
    "APNSettings",
    apn_name=Default(choice("internet", "broken"), "internet"),
    reset_at_reboot=_OFF,
    mms_apn=nullable(text, "mms"),
    mmsc_url=nullable(text, "http://mms.carrier.com/mms/wapenc"),
    mms_proxy=nullable(text),
    mms_port=nullable(whole),
)
_APP = closed_record(
    "AppStatus",
    app_name=text,
    permissions=Default(closed_record("AppPermissions", **dict.fromkeys(PERMISSIONS, _OFF)), {}),
)
_PHONE = closed_record(
    "Phone",
    sim_card_status=Default(text, "active"),
    sim_card_missing=_OFF,
    airplane_mode=_OFF,
    network_signal_strength=Default(text, "good"),
    network_technology_connected=Default(text, "5G"),
    network_connection_status=Default(text, "connected"),
    battery_level=Default(whole, 80),
    data_enabled=_ON,
    roaming_enabled=_OFF,
    network_mode_preference=Default(choice(*NETWORK_MODES), NETWORK_MODES[0]),
    active_apn_settings=Default(APN, {}),
    wifi_enabled=_OFF,
    wifi_connected=_OFF,
    wifi_ssid=nullable(text),
    wifi_signal_strength=Default(text, "none"),
    wifi_calling_enabled=_OFF,
    wifi_calling_mms_over_wifi=_OFF,
    data_saver_mode=_OFF,
    vpn_enabled_setting=_OFF,
    vpn_connected=_OFF,
    vpn_details=nullable(map_of(text)),
    app_statuses=Default(map_of(_APP), {}),
)
_SURROUNDINGS = closed_record(
    "UserSurroundings",
    name=nullable(text),
    phone_number=nullable(text),
    is_abroad=_OFF,
    roaming_allowed=_OFF,
    signal_strength=Default(
        map_of(text), {"2G": "poor", "3G": "fair", "4G": "good", "5G": "excellent"}
    ),
    mobile_data_usage_exceeded=_OFF,
    line_active=_ON,
    payment_request=nullable(closed_record("Request", bill_id=text, amount_due=real, paid=_OFF)),
)
HANDSET = closed_record(
    "TelecomUserDB", device=Default(_PHONE, {}), surroundings=Default(_SURROUNDINGS, {})
)
