source:
  types: ["doc.received"]
  external: {doc.received: [path]}    # tells `trueup check` what the watch sends
uniform:
  prompt: |
    Classify this document: {{.payload.path}}
output:
  schema:
    type: object
    required: [type, confidence, summary]
    properties:
      type: {enum: [invoice, contract, correspondence, other]}
      confidence: {type: number, minimum: 0, maximum: 1}
      summary: {type: string}
lifecycle:
  done: "doc.classified"
  failed: "doc.classify.failed"
concurrency: 4
