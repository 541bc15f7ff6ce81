"""FedDrift, as a baseline. It works in synchronous steps, and so needs no bus.

Jothimurugesan, Hsieh, Wang, Joshi and Gibbons, "Federated Learning under Distributed Concept
Drift", 2023.
"""
