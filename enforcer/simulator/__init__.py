"""Replays a trace of tasks through the policy, and through two baselines."""
