source:
  types: [test.failed]
  external: {test.failed: [test, output]}
uniform:
  prompt: |
    Is this test failure a bug in the code, or a flake of the environment?
    Test: {{.payload.test}}
    {{.payload.output | trunc 20000}}
output:
  schema:
    type: object
    required: [is_bug, reason]
    properties:
      is_bug: {type: boolean}
      reason: {type: string}
lifecycle: {done: test.triaged, failed: test.triage.failed}
concurrency: 8
