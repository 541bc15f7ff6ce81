"""What needs attention, who is alerted to it, and the outbox that gets it there."""
