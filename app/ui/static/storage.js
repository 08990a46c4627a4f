// The browser's own database holds the results, so they outlast a reload and the server keeps nothing.
const done = (request) =>
  new Promise((resolve, reject) => {
    request.onsuccess = request.oncomplete = () => resolve(request.result);
    request.onerror = request.onabort = () => reject(request.error);
  });

async function transact(mode, use) {
  const opening = indexedDB.open("stylevar");
  opening.onupgradeneeded = () => opening.result.createObjectStore("results", { keyPath: "id" });
  const database = await done(opening);
  const transaction = database.transaction("results", mode);
  const request = use(transaction.objectStore("results"));
  await done(transaction).finally(() => database.close());
  return request.result;
}

export const stored = () => transact("readonly", (results) => results.getAll());
export const store = (result) => transact("readwrite", (results) => results.put(result));
export const forget = (result) => transact("readwrite", (results) => results.delete(result.id));
export const forgetAll = () => transact("readwrite", (results) => results.clear());
