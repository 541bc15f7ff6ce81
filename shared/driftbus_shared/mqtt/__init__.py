"""The connection to the broker. Nothing else in the agent or the coordinator speaks MQTT.

It drives paho from the event loop. aiomqtt, which the tests use as an independent client, would not
do: it queues incoming messages without slowing the socket, and delays the process's exit. It cannot
drop a connection so that the will is sent. And it reduces a failed connect to a string, which hides
a wrong CA, host name or clock.
"""
