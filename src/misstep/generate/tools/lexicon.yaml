# The words by which tools' names are read, and values for what the world cannot supply.
# Model-written.

verbs:
  read: get list find search fetch show retrieve lookup look query read view check describe count
  create: >-
    create add new place book register make insert submit post schedule send upload supply issue
    provision generate write log record file raise request save append
  update: set update modify change edit patch put rename configure adjust replace mark
  end: >-
    delete remove cancel close archive disable deactivate revoke terminate destroy drop erase purge
    clear reset refund return unlink unassign suspend stop reject rollback discard void forget
  other: >-
    accept activate apply approve assign charge checkout commit complete confirm copy defend
    deposit enable escalate exchange invite lock merge move notify open pay publish reopen
    reserve restart restore resume run share ship start swap transfer unlock withdraw

# Words in the name of a tool that others may need to come first.
setup: >-
  login log sign signin auth authenticate authorize verify identify connect use select choose
  switch begin session handoff
# Kinds of record that may be the one who is asking, and others that are human.
people: customer user client patient guest passenger subscriber student buyer owner tenant
humans: >-
  customer user client patient guest passenger subscriber student buyer owner tenant member
  employee contact author person driver
# Other names for a kind of record.
kinds: {revision: commit, sha: commit, ref: commit, path: file, filename: file}

# Values for a new or changed field, by the end of its name. One call's values all come from the
# same place in their lists, so those of a person, and those of an address, are in step.
values:
  first name: [Nora, Idris, Mei, Tomas, Leila]
  last name: [Lindqvist, Okoro, Tanaka, Moreau, Haddad]
  person: [Nora Lindqvist, Idris Okoro, Mei Tanaka, Tomas Moreau, Leila Haddad]
  username: [nora.l, idris.o, mei.t, tomas.m, leila.h]
  branch: [fix-typos, spring-cleanup, release-prep, new-layout, faster-search]
  name: [Harbor, Juniper, Lakeside, Northwind, Bluebird, Fieldstone, Orchard]
  title: [Spring launch, Quarterly review, Weekly update, Autumn campaign, Team handbook]
  subject: &issues
    - Please call me back about this
    - I have a question about the invoice
    - I need a copy of the receipt
    - The billing name needs correcting
    - I would like an update by email
  summary: *issues
  message: [Tidy up before the release, Bring the notes up to date, Apply the review comments]
  comment: &notes
    - Came up at the March planning meeting
    - Due for a review in April
    - Needs a follow-up next week
    - Mentioned in the spring newsletter
    - Featured in the quarterly report
    - Details were last checked in January
  note: *notes
  text: *notes
  body: *notes
  content: *notes
  description: [For the spring launch, Used by the support team, Trial for next quarter]
  reason: [no longer needed, requested by the owner, made by mistake]
  email: [nora@example.com, idris@example.com, mei@example.com, tomas@example.com, leila@example.com]
  phone: ["+1 202 555 0143", "+1 202 555 0178", "+1 202 555 0112"]
  address: &streets [9 Park Row, 60 Station Road, 3 Quay Side, 14 Orchard Close, 27 Canal Street]
  street: *streets
  line: *streets
  city: [Denver, Portland, Austin, Madison, Raleigh]
  state: [CO, OR, TX, WI, NC]
  zip: &zips ["80202", "97205", "78701", "53703", "27601"]
  zip code: *zips
  postal code: *zips
  postcode: *zips
  country: [US]
  country code: [US]
  currency: [EUR, USD, GBP]
  url: &urls ["https://example.com/hooks/new", "https://example.org/status", "https://example.net/v2"]
  website: *urls
  callback: *urls
  domain: &hosts [shop.example.com, docs.example.org, beta.example.net]
  hostname: *hosts
  path: &files [agenda.txt, follow-ups.md, reminder.txt, next-steps.md]
  filename: *files
  folder: [archive, backup, review, old, shared]
  owner: &staff [Nora, Idris, Mei, Tomas, Leila]
  assignee: *staff
  author: *staff
  tag: [urgent, follow-up, internal, archive]
  label: [Front, Seasonal, Overflow, Priority]
  type: [project, team, product]
  link: [depends_on, supports, works_with]
  version: [1.4.0, 2.0.1, 3.2.0]
  region: [eu-west, us-east, ap-south]
  dob: &births ["1988-04-17", "1975-11-02", "1996-07-23"]
  birth: *births
  birth date: *births
  time: ["09:30", "14:00", "16:15"]
  any: [harbor, juniper, lakeside, bluebird, orchard]
