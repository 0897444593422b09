source:
  types: [task.implement, task.reviewed]
  filter: '.type == "task.implement" or .payload.verdict == "rejected"'
  external: {task.implement: [task]}
session:
  fresh_types: [task.implement]
  resume_types: [task.reviewed]    # the agent still knows what it did, and why
run: {agent: claude, model: sonnet, tools: [Read, Edit, Write], timeout: 10m}
uniform:
  prompt: |
    {{if eq .type "task.implement" -}}
    Implement this task: {{.payload.task}}
    {{- else -}}
    The reviewer rejected your change. Fix this: {{.payload.feedback}}
    {{- end}}
output:
  schema:
    type: object
    required: [summary]
    properties:
      summary: {type: string}
lifecycle: {done: task.implemented, failed: task.implement.failed}
limits: {hops: 8, usd: 5}    # four rounds at most
