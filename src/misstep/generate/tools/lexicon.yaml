# The English that requests are made of. Model-written.
# In a template, {it} is what the call acts on, {them} its pronoun, and {rest} the other arguments.

verbs:
  read: get list find search fetch show retrieve lookup look query read view check describe count
  create: >-
    create add new place book register make insert submit post schedule send upload supply issue
    provision generate write log record file raise request
  update: set update modify change edit patch put rename configure adjust replace mark
  end: >-
    delete remove cancel close archive disable deactivate revoke terminate destroy drop erase purge
    clear reset refund return unlink unassign suspend stop reject rollback discard void
  other: >-
    accept activate apply approve assign charge checkout commit complete confirm copy defend
    deposit enable escalate exchange invite lock merge move notify open pay publish reopen
    reserve restart restore resume run share ship start swap transfer unlock withdraw

# What a person says for a verb that only a program would use.
everyday_verbs: {new: create, insert: add, post: add, put: update, patch: update, rollback: roll back}

participles:
  {run: run, set: set, reset: reset, put: put, send: sent, pay: paid, make: made, write: written,
   withdraw: withdrawn, cancel: cancelled, stop: stopped, drop: dropped, ship: shipped,
   transfer: transferred, submit: submitted, commit: committed, roll: rolled, log: logged}

# Verbs that need no object, or take theirs in a way of their own: explicit, then indirect.
idioms:
  checkout: ["switch to {it}{rest}", "I want to be working on {it}{rest}."]
  commit: ["commit the staged changes{rest}", "I'd like what's staged to go into a commit{rest}."]

# Indirect sentences, by verb, and then by the form of the call.
indirect:
  cancel:
    - "I've changed my mind about {it} and don't want {them} to go ahead{rest}."
    - "I no longer want {it}{rest}, so I'd like to call {them} off."
  delete: &gone
    - "I have no more use for {it}{rest}, and I'd like {them} gone for good."
    - "Can we get rid of {it}{rest} permanently?"
  remove: *gone
  close:
    - "I won't be using {it} again, so there's no point keeping {them} open{rest}."
    - "We're finished with {it}, so I don't want {them} left open{rest}."
  refund:
    - "I'd like the money for {it} paid back{rest}."
    - "I believe I'm owed a refund on {it}{rest}."
  return:
    - "I've decided not to keep {it} and want to send {them} back{rest}."
    - "I'd like to send back {it}{rest}."
  assign: ["From now on, {it} should go{rest}."]
  enable: ["I want {it} switched on{rest}."]
  disable: ["I want {it} switched off{rest}."]
  any: ["I need {it} {done}{rest}.", "I'd like to have {it} {done}{rest}."]
  create: ["I need a new {it}{rest}.", "We could do with a new {it}{rest}."]
  correct:
    - "{it} should be {value}{rest}."
    - "{it} needs to be {value} from now on{rest}."
    - "{it} isn't right: it should be {value}{rest}."
  correct briefly: ["{it} should be {value}{rest}."]
  swap:
    - "Instead of {old}, I'd rather have {new}{rest}."
    - "It turns out that {old} isn't right for me. I'd like {new} instead{rest}."
  between:
    - "{destination} is owed {what}, which should come out of {source}{rest}."
    - "I'd like {what} to go from {source} to {destination}{rest}."
  described: ["I need to {command}.", "I'd like to {command}."]

# What leads from one indirect sentence to the next.
follow_ups: ["Once that is done,", Then, "After that,"]

# What may follow indirect sentences, to make them a request.
closings: [Can you sort that out?, Could you see to that?, Can you help?, Thanks!, ""]

# How people ask for one fact, for several, for a list, and to see a result.
asking:
  one: ["What's {}?", "Do you happen to know {}?"]
  several: ["What are {}?", "I can't remember {}. What are they?"]
  list: ["I've lost track of {}. Can you remind me?", "Could you give me a rundown of {}?"]
  see: ["Could I have a look at {}?", "I'm curious about {}. What do you see?"]

# How people ask for a field without naming it.
questions:
  price: How much does {it} cost?
  total: How much does {it} come to?
  balance: How much is there in {it}?
  stock: How many do you have left of {it}?
  owner: Who does {it} belong to?
  assignee: Who is looking after {it}?
  author: Who wrote {it}?
  name: What name do you have for {it}?
  status: Where do things stand with {it}? I just need the status.
  email: Which email address do you have for {it}?
  address: Which address do you have for {it}?

# Kinds of record that may be the one who is asking, that are human, and that go by a bare name.
people: customer user client patient guest passenger subscriber student buyer owner tenant
humans: >-
  customer user client patient guest passenger subscriber student buyer owner tenant member
  employee contact author person driver
goods: product item dish article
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
  subject: [Question about my last invoice, Plans for next week, Follow-up from Monday]
  message: [Tidy up before the release, Bring the notes up to date, Apply the review comments]
  comment: &notes [Checked and agreed with the team, Please treat this as urgent, Follow up next week]
  note: *notes
  text: *notes
  body: *notes
  content: *notes
  summary: *notes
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
  path: [notes/plan.txt, docs/summary.md, drafts/ideas.txt]
  filename: [plan.txt, summary.md, ideas.txt]
  owner: &staff [Nora, Idris, Mei, Tomas, Leila]
  assignee: *staff
  author: *staff
  tag: &tags [urgent, follow-up, internal, archive]
  label: [Front, Seasonal, Overflow, Priority]
  version: [1.4.0, 2.0.1, 3.2.0]
  region: [eu-west, us-east, ap-south]
  dob: &births ["1988-04-17", "1975-11-02", "1996-07-23"]
  birth: *births
  birth date: *births
  time: ["09:30", "14:00", "16:15"]
  any: [harbor, juniper, lakeside, bluebird, orchard]
