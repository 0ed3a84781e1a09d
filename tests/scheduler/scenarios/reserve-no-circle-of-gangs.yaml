name: reserve-no-circle-of-gangs
why: "`low` gives way to `high` by priority, `high` to the starving `other` by age, and `other` to `low` by age. One must start."
queues:
  root.queues: "a,b"
  root.a.capacity: "50"
  root.a.user-limit-factor: "-1"
  root.b.capacity: "50"
  root.b.user-limit-factor: "-1"
  yarn.cluster.max-application-priority: "9"
preemption: {enabled: false}
nodes:
  - {name: n, count: 2, resources: {gpu: 8}}
events:
  - {at: 0, submit: {name: old, queue: root.a, duration: 4000, tasks: [{count: 1, resources: {gpu: 8}}]}}
  - {at: 10, submit: {name: low, queue: root.a, gang: true, duration: 100, tasks: [{count: 2, resources: {gpu: 8}}]}}
  - {at: 20, submit: {name: other, queue: root.b, gang: true, duration: 100, tasks: [{count: 2, resources: {gpu: 8}}]}}
  - {at: 30, submit: {name: high, queue: root.a, gang: true, priority: 1, duration: 100, tasks: [{count: 2, resources: {gpu: 7}}]}}
  - {at: 3900, submit: {name: small, queue: root.b, duration: 10, tasks: [{count: 1, resources: {gpu: 1}}]}}
until: 10000
expect:
  low: {state: finished}
  other: {state: finished}
  high: {state: finished}
