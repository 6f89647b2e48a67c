# On a tag such as v1.2.3, publishes the wheel, the image and the charts under this repository's name.
# The repository's variable REGISTRY names the host for the image and the charts: see docs/kubernetes.md.
name: release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+"]

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-24.04
    outputs:
      version: ${{ steps.names.outputs.version }}
      path: ${{ steps.names.outputs.path }}
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # The upgrade tests run the last release, from the history.
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: azure/setup-helm@v4
      - id: names
        env:
          REGISTRY: ${{ vars.REGISTRY }}
        run: |
          : "${REGISTRY:?set the repository variable REGISTRY}"
          version=$(scripts/version.py)
          if [ "$GITHUB_REF_NAME" != "v$version" ]; then
            echo "The tag is $GITHUB_REF_NAME, and the version is $version. Run scripts/version.py." >&2
            exit 1
          fi
          # Registries take only lower case.
          printf 'version=%s\npath=%s\n' "$version" "$REGISTRY/${GITHUB_REPOSITORY,,}" >>"$GITHUB_OUTPUT"
      - run: make check image check-image
      - run: .venv/bin/python -m build
      - env:
          IMAGE_PATH: ${{ steps.names.outputs.path }}
        run: |
          sed -i "s|^  repository: \"\".*|  repository: $IMAGE_PATH|" helm/sidecar/values.yaml
          helm package helm/sidecar helm/sidecar-app --destination dist
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      IMAGE_PATH: ${{ needs.build.outputs.path }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          name: dist
          path: dist
      - uses: azure/setup-helm@v4
      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3
      # Helm uses this login too.
      - uses: docker/login-action@v3
        with:
          registry: ${{ vars.REGISTRY }}
          username: ${{ vars.REGISTRY_USER || github.actor }}
          password: ${{ secrets.REGISTRY_PASSWORD || github.token }}
      - uses: docker/build-push-action@v6
        with:
          context: .
          platforms: linux/amd64,linux/arm64
          push: true
          tags: ${{ env.IMAGE_PATH }}:${{ needs.build.outputs.version }}
          labels: org.opencontainers.image.source=${{ github.server_url }}/${{ github.repository }}
      - run: for chart in dist/*.tgz; do helm push "$chart" "oci://$IMAGE_PATH/charts"; done
      - env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --notes "See docs/upgrading.md before you upgrade."
