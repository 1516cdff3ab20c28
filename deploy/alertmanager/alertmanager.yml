route:
  receiver: operator
  group_by: [alertname, instance]
  group_wait: 10s
  repeat_interval: 12h
  routes:
    - matchers: [severity = critical]
      repeat_interval: 1h

receivers:
  # Alerts show at http://localhost:9093 until you add email_configs, telegram_configs or the like.
  # Do add one: a daemon that is down cannot tell you so itself.
  - name: operator

inhibit_rules:
  # A mismatch is a halt, and says more than "halted" does.
  - source_matchers: [alertname = TillerdPositionMismatch]
    target_matchers: [alertname = TillerdHalted]
    equal: [instance]
