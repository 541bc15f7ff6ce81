"""The concept-shift benchmark: frozen federated models against centralized ones.

After Matei Ivan Tudor, "A Benchmark of Concept Shift Impact on Federated Learning Models",
TU Delft, 2024. `tabular` and `images` are the two experiments; both train through `training`.
"""
