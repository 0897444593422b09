source:
  types: [task.implemented]
run: {agent: claude, model: sonnet, tools: [Read, Grep, Glob], timeout: 10m}
uniform:
  prompt: |
    Review the work in this folder.
    The task: {{.payload.task}}
    What the author says: {{.payload.summary}}
output:
  schema:
    type: object
    required: [verdict, feedback]
    properties:
      verdict: {enum: [approved, rejected]}
      feedback: {type: string}
lifecycle: {done: task.reviewed, failed: task.review.failed}
