library_loan:
  openings:
    - I've still got "{book_title}" from the library, and it's overdue. My card is {card_no}.
    - My library card is {card_no}, and I'm late with "{book_title}".
    - I just found "{book_title}" under my bed, long overdue (library card {card_no}).
  values:
    book_title: Middlemarch / Moby-Dick / Dracula / Persuasion / Frankenstein / Jane Eyre / Kim
    card_no: LIB-#######
    copy_barcode: CPY-######
    loan_id: LN-######
    days_overdue: 4..45, days
    daily_fine: 0.15..0.60, USD
    fine: = days_overdue * daily_fine, USD
    patron_id: PTN-#####
    earlier_receipt: RCT-######
    payment_method: pm_^#^#^#^#
    author_id: AUT-#####
    shelf_mark: SM-###-^^
    suggested_isbn: 978##########
    home_branch: BRH-##
    new_due_date: date
    fine_payment_id: FP-######
    renewal_id: RNW-######
    reminder_id: RMD-#####
    hold_id: HLD-######
  steps:
    loan_id:
      - find_loan(card_no, book_title): Finds a reader's loan of a book.
      - find_borrowed_copy(card_no, book_title) -> copy_barcode: Finds which copy of a book a reader has.
        get_copy_loan(copy_barcode): Finds the open loan on a copy.
    days_overdue:
      - get_days_overdue(loan_id): Gives how late a loan is.
      - read_overdue_notice(loan_id): Reads how late a loan is from today's overdue notice.
    fine:
      - compute_late_fine(loan_id, days_overdue): Works out the fine on a late loan.
      - get_daily_fine(loan_id) -> daily_fine: Gives the fine for each day that a loan is late.
        accrue_daily_fine(daily_fine, days_overdue): Works out a fine from its daily rate.
    payment_method:
      - get_patron_account(card_no) -> patron_id: Finds the online account behind a library card.
        get_saved_payment_method(patron_id): Gives the payment method saved in a reader's account.
      - find_last_library_receipt(card_no) -> earlier_receipt: Finds a reader's most recent payment.
        get_receipt_payment_method(earlier_receipt): Gives the saved payment method used on a receipt.
    fine_payment_id:
      - pay_library_fine(loan_id, fine, payment_method): Pays the fine on a loan.
    renewal_id:
      - renew_loan(loan_id): Renews a loan in the library's catalogue.
      - ask_desk_to_extend(loan_id): Has the lending desk renew a loan.
    new_due_date:
      - get_renewed_due_date(renewal_id): Gives the day on which a renewed loan is due.
    reminder_id:
      - set_due_reminder(card_no, new_due_date): Reminds a reader on the day that a book is due.
    suggested_isbn:
      - get_book_author(book_title) -> author_id: Finds the author of a book.
        get_author_bestseller(author_id): Gives the most borrowed of an author's other books.
      - get_shelf_mark(book_title) -> shelf_mark: Finds the shelf of a book's author.
        get_shelf_favourite(shelf_mark): Gives the most borrowed of the other books on an author's shelf.
    home_branch:
      - get_home_branch(card_no): Gives the branch that a reader normally uses.
      - get_card_issuing_branch(card_no): Gives a reader's home branch from the card's issue record.
    hold_id:
      - place_book_hold(card_no, suggested_isbn, home_branch): Reserves a book for collection at a branch.
  actions:
    fine_payment_id:
      - pay the fine the way I usually pay
      - settle the fine with my saved payment method
    renewal_id:
      - renew it
      - extend the loan
    reminder_id:
      - remind me on the day it's next due
      - set a reminder for the new due date
    hold_id:
      - reserve the author's most popular other book at my usual branch
      - have the most borrowed of the author's other books held for me at my branch
  questions:
    fine:
      - tell me how big the fine is
      - let me know what the fine comes to

pet_checkup:
  openings:
    - I have some errands to do for my dog, {pet_name}. The microchip number is {chip_no}.
    - It's been a year since our dog {pet_name} (microchip {chip_no}) saw the vet.
    - I'm behind on the vet stuff for {pet_name}, my dog, whose chip is {chip_no}.
  values:
    pet_name: Biscuit / Luna / Pepper / Milo / Juno / Otis / Maple / Ziggy
    chip_no: 9##############
    passport_no: PP-#######
    patient_id: PET-######
    vet_id: VET-####
    diary_id: DRY-#####
    waitlist_id: WTL-####
    visit_date: date
    last_exam: EXM-######
    collar_id: CLR-^####
    weight_kg: 4.0..42.0, kg
    prescription_no: RX-#######
    mg_per_kg: 2..9, mg per kg
    dose_mg: = weight_kg * mg_per_kg, mg
    pet_policy: PI-#######
    appointment_id: APT-######
    refill_id: RFL-######
    preapproval_id: PA-######
  steps:
    patient_id:
      - find_pet_by_chip(chip_no): Finds a pet's patient file from its microchip.
      - find_pet_passport(chip_no) -> passport_no: Finds the pet passport issued for a microchip.
        get_passport_patient(passport_no): Finds the patient file linked to a pet passport.
    vet_id:
      - get_regular_vet(patient_id): Gives the vet that a pet normally sees.
      - read_vaccination_card(patient_id): Reads a pet's regular vet from its vaccination card.
    visit_date:
      - get_vet_diary(vet_id) -> diary_id: Finds a vet's appointment diary.
        find_first_opening(diary_id): Finds the first free day in a diary.
      - get_vet_waitlist(vet_id) -> waitlist_id: Finds a vet's waiting list.
        get_waitlist_offer(waitlist_id): Gives the first free day offered to a waiting list.
    appointment_id:
      - book_vet_appointment(patient_id, vet_id, visit_date): Books a check-up online.
      - book_via_practice_desk(patient_id, vet_id, visit_date): Has the practice's front desk book a check-up.
    weight_kg:
      - get_last_weigh_in(patient_id) -> last_exam: Finds a pet's most recent weigh-in.
        read_recorded_weight(last_exam): Reads the weight taken at a weigh-in.
      - get_smart_collar(patient_id) -> collar_id: Finds a pet's activity collar.
        read_collar_profile(collar_id): Reads the latest weight from a collar's profile.
    prescription_no:
      - get_worming_prescription(patient_id): Finds a pet's standing prescription for worming tablets.
    dose_mg:
      - compute_dose(prescription_no, weight_kg): Works out a prescription's dose for a body weight.
      - get_dosing_rule(prescription_no) -> mg_per_kg: Gives a prescription's dose for each kilogram.
        scale_dose_by_weight(mg_per_kg, weight_kg): Works out a dose from a dosing rule.
    refill_id:
      - order_pet_medicine(prescription_no, dose_mg): Orders a prescription at a given dose.
    pet_policy:
      - get_pet_insurance(patient_id): Reads the insurance policy on a patient file.
      - search_insurer_register(patient_id): Finds a pet's policy in the insurers' register.
    preapproval_id:
      - request_insurer_approval(pet_policy, appointment_id): Asks an insurer to cover an appointment.
  actions:
    appointment_id:
      - book a check-up on our regular vet's first free day
      - get us in with the usual vet as soon as possible
    preapproval_id:
      - ask our insurer to cover the visit
      - clear the appointment with the pet insurance
    refill_id:
      - reorder the worming tablets at the right dose for the latest weight
      - get more worming tablets, dosed for the dog's current weight
  questions:
    dose_mg:
      - tell me what the worming dose should be now, in mg
      - let me know how many mg of wormer to give at this weight

house_move:
  openings:
    - I'm moving to {new_address} on {moving_date}. My resident number is {resident_no}.
    - We get the keys to {new_address} on {moving_date} (I'm resident {resident_no}).
    - Resident {resident_no} here. On {moving_date} I'm moving house, to {new_address}.
  values:
    new_address: address
    moving_date: date
    resident_no: RES-#######
    tax_account: CT-#######
    old_address: address
    floor_plan: FPL-#####
    energy_certificate: EPC-######
    floor_area: 38..160, square metres
    load_volume: = ceil(floor_area * 0.3), cubic metres
    price_per_m3: 22.00..48.00, USD
    removal_total: = load_volume * price_per_m3, USD
    street_id: STR-#####
    ward_id: WRD-###
    parking_zone: CPZ-^#
    line_ref: BB-########
    van_booking_id: VAN-######
    redirection_id: RDR-######
    permit_id: PMT-######
    broadband_move_id: MOV-######
  steps:
    old_address:
      - get_registered_address(resident_no): Gives the address where a resident lives now.
      - get_local_tax_account(resident_no) -> tax_account: Finds a resident's local tax account.
        get_taxed_address(tax_account): Gives the current home that a tax account is for.
    floor_area:
      - find_floor_plan(old_address) -> floor_plan: Finds the floor plan of a home.
        measure_floor_plan(floor_plan): Gives the floor area shown on a plan.
      - find_energy_certificate(old_address) -> energy_certificate: Finds a home's energy certificate.
        read_certified_area(energy_certificate): Reads the floor area from an energy certificate.
    load_volume:
      - estimate_moving_load(floor_area): Works out how much a home of a given size holds.
      - size_removal_van(floor_area): Works out the van space that a home of a given size needs.
    van_booking_id:
      - book_removal_van(old_address, new_address, moving_date, load_volume): Books movers with a van for a load.
    removal_total:
      - quote_removal(moving_date, load_volume): Works out the movers' price for a load on a day.
      - get_movers_day_rate(moving_date) -> price_per_m3: Gives the movers' price for a cubic metre on a day.
        price_moving_load(price_per_m3, load_volume): Works out the price of a load at a given rate.
    redirection_id:
      - redirect_mail(old_address, new_address, moving_date): Has the post office forward mail from a day.
      - file_change_of_address(old_address, new_address, moving_date): Has mail forwarded through the town's moving service.
    parking_zone:
      - find_street_record(new_address) -> street_id: Finds the street of an address in the town's register.
        get_street_parking_zone(street_id): Gives the parking zone of a street.
      - find_town_ward(new_address) -> ward_id: Finds the ward that an address is in.
        get_ward_parking_zone(ward_id): Gives the parking zone that covers a ward.
    permit_id:
      - issue_parking_permit(resident_no, parking_zone, moving_date): Gives a resident a parking permit from a day.
    line_ref:
      - find_broadband_line(old_address): Finds the broadband line at an address.
      - query_network_operator(old_address): Asks the network operator for an address's broadband line.
    broadband_move_id:
      - transfer_broadband(line_ref, new_address, moving_date): Moves a broadband line to another address.
  actions:
    van_booking_id:
      - book movers with a van big enough for my current place
      - get movers for the day, with room for everything in my current home
    redirection_id:
      - have my post forwarded from that day
      - get my mail sent on from the old place
    permit_id:
      - get me a permit to park there from moving day
      - sort out resident parking at the new place
    broadband_move_id:
      - move my broadband over on the day
      - have my internet switched to the new address that day
  questions:
    removal_total:
      - tell me what movers cost that day for a home my size
      - let me know the movers' price for a home the size of mine
