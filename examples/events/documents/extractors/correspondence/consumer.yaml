source:
  types: ["doc.classified"]
  filter: '.payload.type == "correspondence" or .payload.type == "other"'
uniform:
  prompt: "Extract the sender, and what is asked of us, from {{.payload.path}}"
output:
  schema:
    type: object
    required: [sender, request]
    properties:
      sender: {type: [string, "null"]}
      request: {type: [string, "null"]}
lifecycle:
  done: "correspondence.extracted"
  failed: "correspondence.extract.failed"
