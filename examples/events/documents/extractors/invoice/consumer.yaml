source:
  types: ["doc.classified"]
  filter: '.payload.type == "invoice"'
uniform:
  # The classifier's reply has no path, so it comes from the event before that.
  prompt: "Extract the invoice data from {{.payload.path}}"
output:
  schema:
    type: object
    required: [vendor, amount, due_date]
    properties:
      vendor: {type: string}
      amount: {type: number}
      due_date: {type: string, format: date}
lifecycle:
  done: "invoice.extracted"
  failed: "invoice.extract.failed"
