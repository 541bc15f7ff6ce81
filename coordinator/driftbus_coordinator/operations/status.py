from driftbus_coordinator.observe.status import describe

run = describe
