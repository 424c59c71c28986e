separator: null
header: null
encoding: utf-8-sig
quoted: true
decimal: null
day_first: null
year_first: null
missing: null
