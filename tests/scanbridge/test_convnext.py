import pytest
import timm
import torch
from helpers import TINY, blob_folder, failure, run, weights
from huggingface_hub.errors import LocalEntryNotFoundError
from safetensors.torch import save_file

from retouch_mdt.metrics.perception import INCEPTION
from retouch_mdt.vgg import VGG16
from scanbridge.common.errors import DownloadError
from scanbridge.networks import pretrained
from scanbridge.portable.convnext import Encoder


@pytest.fixture(scope="module")
def classifier():
    torch.manual_seed(0)
    return timm.create_model("convnext_atto", ls_init_value=0.5).eval()


@pytest.mark.parametrize("channels", [3, 2])
def test_the_encoder_computes_what_timms_does(classifier, channels):
    encoder = Encoder(channels, [40, 80, 160], [2, 2, 6])
    encoder.load_pretrained(classifier.state_dict())
    image = torch.randn(2, 3, 64, 48) if channels == 3 else torch.randn(2, 1, 64, 48).expand(-1, 3, -1, -1)
    expected = classifier.forward_intermediates(image, indices=[0, 1, 2], intermediates_only=True)
    torch.testing.assert_close(encoder(image[:, :channels]), expected, atol=1e-4, rtol=1e-4)


def test_offline_training_takes_a_file_or_says_what_to_do(classifier, tmp_path, monkeypatch, capsys):
    def offline(*_, **__):
        raise LocalEntryNotFoundError("no connection")

    monkeypatch.setattr(pretrained, "hf_hub_download", offline)
    data = blob_folder(tmp_path / "a")
    command = ("train", "--source", data, "--out", tmp_path / "run", "--steps", 1, *TINY)
    message = failure(capsys, *command)
    assert "--encoder FILE" in message
    assert "--network unet" in message

    torch.save({"stem.0.weight": torch.zeros(1)}, file := tmp_path / "$own @weights.pt")
    assert "is not a timm ConvNeXt" in failure(capsys, *command, "--encoder", file)
    torch.save(classifier.state_dict(), file)
    run(*command, "--encoder", file)
    name = "stages.1.blocks.0.conv_dw.weight"
    assert weights(tmp_path / "run/bundle")[f"source.encoder.{name}"].equal(classifier.state_dict()[name])
    assert "that its maker chose" in (tmp_path / "run/bundle/docs/README.md").read_text()
    run("segment", tmp_path / "run", data / "images", "--out", tmp_path / "masks")


def test_the_default_download_must_have_its_hash_and_a_users_own_need_not(classifier, tmp_path, monkeypatch, capsys):
    def download(name, file, revision):
        revisions.append(revision)
        return tmp_path / "other.safetensors"

    revisions = []
    save_file(classifier.state_dict(), tmp_path / "other.safetensors")
    monkeypatch.setattr(pretrained, "hf_hub_download", download)
    command = ("train", "--source", blob_folder(tmp_path / "a"), "--out", tmp_path / "run", "--steps", 1, *TINY)
    assert "other.safetensors: is damaged or altered" in failure(capsys, *command)
    run(*command, "--encoder", "lab/own")
    assert (len(revisions[0]), revisions[-1]) == (40, None)
    for default in (VGG16, INCEPTION):
        with pytest.raises(DownloadError, match=f"SHA-256 is not that of {default}"):
            pretrained.weights_file(default, "knob")
