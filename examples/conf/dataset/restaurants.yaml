# The UCI "Restaurant & consumer data" (Ponce Medellín and González Serna, 2011). Paths start at the current folder.
defaults: [ratings, _self_]
path: rating_final.csv
relations:
  item-cuisine: chefmozcuisine.csv
  item-parking: chefmozparking.csv
  user-cuisine: usercuisine.csv
metapaths: [user-item-user, user-cuisine-user, item-user-item, item-cuisine-item, item-parking-item]
