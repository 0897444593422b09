source:
  types: ["doc.classified"]
  filter: '.payload.type == "contract"'
uniform:
  prompt: "Extract the contract's terms from {{.payload.path}}"
output:
  schema:
    type: object
    required: [parties, ends]
    properties:
      parties: {type: array, items: {type: string}}
      ends: {type: [string, "null"], format: date}
lifecycle:
  done: "contract.extracted"
  failed: "contract.extract.failed"
