"""The telecom domain's records: the carrier's, and the customer's phone."""

from typing import Annotated, Literal, get_args

from pydantic import BeforeValidator, Field

from misstep.benchmarks.tau2.domains.toolkit import DomainRecord

# The carrier's tables, with the field that keys each.
KEYS = {
    "plans": "plan_id",
    "customers": "customer_id",
    "lines": "line_id",
    "bills": "bill_id",
    "devices": "device_id",
}
PERMISSIONS = ("sms", "storage", "phone", "network")

NetworkMode = Literal["4g_5g_preferred", "4g_only", "3g_only", "2g_only"]
NETWORK_MODES = get_args(NetworkMode)

# A date, or a date and a time with a space between.
_DateText = Annotated[str, BeforeValidator(lambda value: str(value).replace("T", " "))]


class _TelecomRecord(DomainRecord, extra="forbid"):
    """Unlike the other domains' records, these refuse unknown keys."""


class _DataPlan(_TelecomRecord):
    plan_id: str
    name: str
    data_limit_gb: float
    price_per_month: float
    data_refueling_price_per_gb: float


class _Device(_TelecomRecord):
    device_id: str
    device_type: str
    model: str
    imei: str | None = None
    is_esim_capable: bool
    activated: bool = False
    activation_date: _DateText | None = None
    last_esim_transfer_date: _DateText | None = None


class _PhoneLine(_TelecomRecord):
    line_id: str
    phone_number: str
    status: str
    plan_id: str
    device_id: str | None = None
    data_used_gb: float = 0.0
    data_refueling_gb: float = 0.0
    roaming_enabled: bool = False
    contract_end_date: _DateText | None = None
    last_plan_change_date: _DateText | None = None
    last_sim_replacement_date: _DateText | None = None
    suspension_start_date: _DateText | None = None


class LineItem(_TelecomRecord):
    description: str
    amount: float
    date: _DateText
    item_type: str


class Bill(_TelecomRecord):
    bill_id: str
    customer_id: str
    period_start: _DateText
    period_end: _DateText
    issue_date: _DateText
    total_due: float
    due_date: _DateText
    line_items: list[LineItem] = []
    status: str


class _BillingMethod(_TelecomRecord):
    method_type: str
    account_number_last_4: str
    expiration_date: str


class _BillingAddress(_TelecomRecord):
    street: str
    city: str
    state: str
    zip_code: str


class _TelecomCustomer(_TelecomRecord):
    customer_id: str
    full_name: str
    date_of_birth: str
    email: str
    phone_number: str
    address: _BillingAddress
    account_status: str
    payment_methods: list[_BillingMethod] = []
    line_ids: list[str] = []
    bill_ids: list[str] = []
    created_at: _DateText
    last_extension_date: _DateText | None = None
    goodwill_credit_used_this_year: float = 0.0


class TelecomDB(_TelecomRecord):
    plans: list[_DataPlan]
    customers: list[_TelecomCustomer]
    lines: list[_PhoneLine]
    bills: list[Bill]
    devices: list[_Device]


class APNSettings(_TelecomRecord):
    apn_name: Literal["internet", "broken"] = "internet"
    reset_at_reboot: bool = False
    mms_apn: str | None = "mms"
    mmsc_url: str | None = "http://mms.carrier.com/mms/wapenc"
    mms_proxy: str | None = None
    mms_port: int | None = None


class _AppPermissions(_TelecomRecord):
    sms: bool = False
    storage: bool = False
    phone: bool = False
    network: bool = False


class _AppStatus(_TelecomRecord):
    app_name: str
    permissions: _AppPermissions = Field(default_factory=_AppPermissions)


class _Phone(_TelecomRecord):
    sim_card_status: str = "active"
    sim_card_missing: bool = False
    airplane_mode: bool = False
    network_signal_strength: str = "good"
    network_technology_connected: str = "5G"
    network_connection_status: str = "connected"
    battery_level: int = 80
    data_enabled: bool = True
    roaming_enabled: bool = False
    network_mode_preference: NetworkMode = "4g_5g_preferred"
    active_apn_settings: APNSettings = Field(default_factory=APNSettings)
    wifi_enabled: bool = False
    wifi_connected: bool = False
    wifi_ssid: str | None = None
    wifi_signal_strength: str = "none"
    wifi_calling_enabled: bool = False
    wifi_calling_mms_over_wifi: bool = False
    data_saver_mode: bool = False
    vpn_enabled_setting: bool = False
    vpn_connected: bool = False
    vpn_details: dict[str, str] | None = None
    app_statuses: dict[str, _AppStatus] = {}


class _PaymentRequest(_TelecomRecord):
    bill_id: str
    amount_due: float
    paid: bool = False


class _UserSurroundings(_TelecomRecord):
    name: str | None = None
    phone_number: str | None = None
    is_abroad: bool = False
    roaming_allowed: bool = False
    signal_strength: dict[str, str] = {"2G": "poor", "3G": "fair", "4G": "good", "5G": "excellent"}
    mobile_data_usage_exceeded: bool = False
    line_active: bool = True
    payment_request: _PaymentRequest | None = None


class TelecomUserDB(_TelecomRecord):
    device: _Phone = Field(default_factory=_Phone)
    surroundings: _UserSurroundings = Field(default_factory=_UserSurroundings)
