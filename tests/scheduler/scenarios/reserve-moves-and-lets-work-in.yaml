name: reserve-moves-and-lets-work-in
why: "The gang's reservation keeps `second` out until the start of `first` moves it. `second` is then tried again at once."
preemption: {enabled: false}
nodes:
  - {name: n, count: 2, resources: {gpu: 4, vcores: 8}}
events:
  - {at: 0, submit: {name: old, gang: true, tasks: [{count: 2, resources: {gpu: 4, vcores: 2}}]}}
  - {at: 10, submit: {name: gang, gang: true, tasks: [{count: 3, resources: {gpu: 1, vcores: 4}}]}}
  - {at: 30, submit: {name: first, limit: 500, tasks: [{count: 1, resources: {vcores: 2}}]}}
  - {at: 30, submit: {name: second, tasks: [{count: 1, resources: {vcores: 2}}]}}
  - {at: 600, finish: old}
until: 700
expect:
  first: {started_at: 30}
  second: {started_at: 30}
  gang: {started_at: 600}
