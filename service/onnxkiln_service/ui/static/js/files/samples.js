// Sample inputs. The server takes them as one file, so several are packed into a zip.

import { baseName, folderOf } from "./roles.js";

// As on the command line: arrays in the folder itself, or in its `test_data_set_N` folders.
const SAMPLE = /^(?:[^/]+\/)?(?:test_data_set_\d+\/)?(?!\.|output_\d+\.)[^/]+\.(?:npz|npy|pb)$/i;
// The same samples give the same bytes, and so the server's cached result.
const lastModified = new Date(2000, 0, 1);

const isZip = ({ name }) => /^[^/]*\.zip$/i.test(name);

export const samplesAmong = (files) =>
  files.filter((file) => isZip(file) || SAMPLE.test(file.name));

export async function packSamples(files) {
  const [first] = files;
  if (!first) throw new Error("There are no samples: no .npz files or test_data_set_N folders.");
  if (files.length === 1 && /\.(npz|zip)$/i.test(first.name)) {
    return new File([first], baseName(first));
  }
  if (files.some(isZip)) throw new Error("Give the samples as one zip, or as files, and not both.");
  const { downloadZip } = await import("../../vendor/client-zip/index.js");
  const members = files
    .toSorted((a, b) => a.name < b.name ? -1 : 1)
    .map((file) => ({ name: file.name, input: file, lastModified }));
  const [folder] = folderOf(first).split("/");
  const isOneFolder = folder && files.every(({ name }) => name.startsWith(`${folder}/`));
  return new File([await downloadZip(members).blob()], `${isOneFolder ? folder : "samples"}.zip`);
}
