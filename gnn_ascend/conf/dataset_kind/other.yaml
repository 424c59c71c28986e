# A dataset kind has no settings. It only names the file of tuned/MODEL/ that a model loads.
# This file makes the group exist, so that Hydra accepts an override of it.
{}
