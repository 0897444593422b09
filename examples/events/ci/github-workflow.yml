# Copy this to .github/workflows/, and change the install step to suit your project.
# Each job exports the log even if it fails: a job that restarts from an older log repeats work.
name: triage
on: workflow_dispatch
jobs:
  triage:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - run: pip install -r requirements.txt    # with trueup[events]
      - run: sh stage1.sh failures.json
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
      - uses: actions/upload-artifact@v4
        if: always()
        with: {name: events, path: events.jsonl, overwrite: true}
  report:
    needs: triage
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - run: pip install -r requirements.txt
      - uses: actions/download-artifact@v4
        with: {name: events}
      - run: sh stage2.sh
      - uses: actions/upload-artifact@v4
        if: always()
        with: {name: events, path: events.jsonl, overwrite: true}
