name: Model parity
on: pull_request

permissions:
  contents: read

jobs:
  parity:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
        with:
          lfs: true
      - uses: actions/checkout@v5
        with:
          ref: ${{ github.base_ref }}
          path: base
          lfs: true
      - uses: actions/setup-python@v6
        with:
          python-version: "3.14"
      - name: Install
        env:
          # A repository variable: the git URL of your copy of vit-deploy.
          VIT_DEPLOY_URL: ${{ vars.VIT_DEPLOY_URL }}
        run: pip install "vit-deploy[export] @ git+$VIT_DEPLOY_URL"
      - name: The bundle gives the checkpoint's answers
        run: >
          vit-deploy verify bundle --against model --images test-images
          --junit results/parity.xml --json results/parity.json --markdown "$GITHUB_STEP_SUMMARY"
      - name: The bundle is no slower than the one it replaces
        if: hashFiles('base/bundle/manifest.json') != ''
        run: vit-deploy bench bundle --baseline base/bundle --max-slowdown 10%
      - name: Report
        if: ${{ !cancelled() }}
        run: vit-deploy report bundle --images test-images -o results/report.html
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: parity
          path: results
