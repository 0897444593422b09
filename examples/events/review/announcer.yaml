source:
  types: [task.reviewed]
  filter: '.payload.verdict == "approved"'
uniform:
  prompt: "Approved: {{.payload.task}}"
run: {command: [cat]}    # put your own command here, such as one that opens a pull request
lifecycle: {done: task.approved, failed: task.announce.failed}
