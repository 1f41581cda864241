"""The options, the plan and the stages of a separation."""
